"""What a policy would need for a record's observations, and what it would make of them."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from recorderd.audit.verify.observed import as_json, recorded_in
from recorderd.audit.verify.summary import CappedList
from recorderd.audit.verify.timeline import Step
from recorderd.install import everyday_paths
from recorderd_format import limits
from recorderd_format.boundary import RUNTIME_LISTS, Judge, Judgement
from recorderd_format.errors import BadData

_MOST_NAMES = 20 * limits.PATTERNS
_CROWDED = 20  # names in one folder, which one pattern then stands for


@dataclass
class ObservedNames:
    """The files outside the project and the hosts that were seen. No policy can admit what is protected or unseen."""

    paths: set[str] = field(default_factory=set)
    hosts: set[str] = field(default_factory=set)
    temporary: set[str] = field(default_factory=set)  # those folders that were used; names there are random
    left_out: int = 0
    _of_tools: set[str] = field(default_factory=set)  # among the paths and hosts

    def add(self, line: Step) -> None:
        folders = [os.path.realpath(folder) for folder in everyday_paths.temporary_folders()]
        for seen, outside, times in recorded_in(line):
            if seen.protected or seen.unseen:
                self.left_out += times * outside
            elif not seen.path:
                self.hosts.add(seen.host or seen.address or "")
            elif folder := next((one for one in folders if seen.path.startswith(f"{one}/")), None):
                self.temporary.add(folder)
            elif seen.path.startswith("/"):
                self.paths.add(seen.path)
            name = seen.path or seen.host or seen.address or ""
            if seen.by not in ("runtime", "helper") and (name in self.paths or name in self.hosts):
                self._of_tools.add(name)
        if len(self.paths) + len(self.hosts) > _MOST_NAMES:
            raise BadData(f"over {_MOST_NAMES:,} files and hosts were observed; start from `admission init --boundary`")

    def leave_to_runtime(self, section: Mapping[str, Sequence[str]]) -> None:
        """What the section admits for the runtime alone, and no tool used, is not to be admitted for all."""
        own = {pattern for name in RUNTIME_LISTS for pattern in section.get(name, ())} - self._of_tools
        self.paths -= own
        self.hosts -= own

    def crowded_folders(self) -> set[str]:
        counts = Counter(map(os.path.dirname, self.paths))
        return {
            folder for folder, count in counts.items() if count > _CROWDED and not everyday_paths.holds_home(folder)
        }


@dataclass
class Rejudged:
    judge: Judge | None  # None if the policy has no boundary section
    count: int = 0
    outside: CappedList[dict[str, Any]] = field(default_factory=CappedList)

    def add(self, line: Step) -> None:
        for found in recorded_in(line):
            self.count += 1
            if found.observation.unseen == "quota" and not found.outside:
                continue
            if self.judge and self.judge.judge(found.observation) is Judgement.OUTSIDE:
                self.outside.add({"seq": line.seq, **as_json(found)})
