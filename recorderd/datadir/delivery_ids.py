"""The ids under which a record's events were delivered. A hook that got no answer sends the same id again."""

import re
from collections.abc import Iterable
from itertools import islice

from recorderd_format import limits, names

# Inside a string these quotes would be escaped, so neither can be planted in a path.
_ID = re.compile(rb'[{,]"%s":"([0-9a-f]+)"' % re.escape(names.DELIVERY_ID).encode())
_SEQ = re.compile(rb',"seq":(\d+)')


def delivery_ids(lines_backwards: Iterable[bytes]) -> dict[str, int]:
    """Each with the `seq` of its line."""
    found = {}
    for line in islice(lines_backwards, limits.REMEMBERED_LINES):
        if (delivery := _ID.search(line)) and (seq := _SEQ.search(line)):
            found[delivery[1].decode()] = int(seq[1])
    return found
