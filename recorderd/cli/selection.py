"""Which of the named records fit a filter, for the commands that write them out."""

import os
from collections import Counter
from itertools import chain
from typing import NamedTuple

from recorderd.audit import Demands
from recorderd.audit.collection.discovery import Within, with_linked
from recorderd.audit.collection.survey import Survey
from recorderd.cli.audit_options import data_folder_in
from recorderd.cli.printing import say
from recorderd.fleet.index.filters import SessionFilter
from recorderd.fleet.index.index import Index, read_once
from recorderd.fleet.index.owner import OwnerFiles
from recorderd.fleet.index.view import View
from recorderd_format.progress import with_progress
from recorderd_format.text import counted


class Selected(NamedTuple):
    fitting: list[str]
    failed: list[str]  # others, since what a failed record says of itself is no reason to overlook it
    contradicting: list[str]  # the copies that diverge from one that fits


def select(survey: Survey, wanted: SessionFilter, demands: Demands, data_dir: Within) -> Selected:
    owner = OwnerFiles.of(
        survey.folders[0] if survey.folders else os.path.dirname(survey.singly[0]), data_folder_in(data_dir)
    )

    def ask(view: View) -> tuple[Selected, Counter[str]]:
        found = Selected([], list(view.failed_beside(wanted, annexes=False)), [])
        for row in view.sessions(wanted):
            found.fitting.append(row["file"])
            found.contradicting.extend(row["contradicted_by"])
        return found, view.unsearched(wanted)

    if len(survey.folders) == 1 and not survey.singly:
        found, unsearched = Index(survey.folders[0], demands, owner).read(ask, with_progress)
    else:  # a session is also found by what its boundary record holds
        linked = [file for group in with_linked(survey.singly, survey.storage) for file in group]
        found, unsearched = read_once(chain(survey.records, linked), survey.storage, demands, ask, owner)
        named = set(survey.records)
        found = Selected(*([file for file in files if file in named] for files in found))
    for obstacle, count in unsearched.items():
        say(f"{counted(count, 'session')} could not be searched {obstacle}.", "yellow", err=True)
    return found
