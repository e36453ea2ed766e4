"""The manual's commands, as a user would paste them."""

import re

from tests.support import ROOT


def commands(marker):
    """The one shell block that holds these words."""
    pages = "".join(page.read_text() for page in ROOT.glob("docs/**/*.md"))
    (block,) = {block for block in re.findall(r"```sh\n(.*?)```", pages, re.DOTALL) if marker in block}
    return block
