"""Holds the tool calls that passed the gateway against those that the hooks reported.

Both wait in a temporary database, which keeps memory flat.
"""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

from recorderd.audit.verify.observed import Observed, recorded_in
from recorderd.audit.verify.relayed import Direct, Relayed
from recorderd.audit.verify.timeline import Step
from recorderd.audit.verify.usage import Usage
from recorderd.datadir.record_names import base_session, record_session
from recorderd_format import limits, names
from recorderd_format.boundary import Judge, Judgement
from recorderd_format.lines import format_time
from recorderd_format.observations import Observation, Surroundings, tool_of

_SCHEMA = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE issued (
        record, seq, at, use_id, tool, input, runtime, session, agent, result, hook_name, hook_inputs, hook INTEGER
    );
    CREATE INDEX awaited ON issued (use_id) WHERE result IS NULL;
    CREATE TABLE hook (session, seq, use_id, tool, input, taken DEFAULT 0);
    CREATE TABLE peer (name, PRIMARY KEY (name)) WITHOUT ROWID;
"""
# A line that is matched leaves these, so no search passes over it again.
_INDEXES = """
    CREATE INDEX by_id ON hook (use_id) WHERE NOT taken;
    CREATE INDEX by_input ON hook (tool, input) WHERE NOT taken;
    CREATE INDEX by_tool ON hook (tool) WHERE NOT taken;
"""
_WITHOUT_IDS = "gemini"  # whose hooks never have the model's id


class _Issued(NamedTuple):
    row: int
    record: str
    seq: int
    at: int
    use_id: str
    tool: str
    input: str
    runtime: str | None
    session: str | None
    agent: str | None
    result: str | None
    hook_name: str | None
    hook_inputs: str | None
    hook: int | None

    @property
    def inputs(self) -> list[str]:
        return [self.input, *(self.hook_inputs or "").split()[:8]]

    @property
    def takes_any_input(self) -> bool:
        return (self.hook_inputs or "").endswith(names.ANY_INPUT)

    def as_json(self) -> dict[str, Any]:
        fields = {"record": self.record, "seq": self.seq, "t": format_time(self.at), "tool": self.tool}
        return fields | {"use_id": self.use_id, "runtime": self.runtime, "session": self.session, "agent": self.agent}


class CrossCheck:
    """Give it the boundary record's steps first: a hook reports a call before its result can pass the gateway."""

    def __init__(self) -> None:
        self.relayed: Relayed | None = None  # until a gateway has started
        self._usage: defaultdict[str | None, Usage] = defaultdict(Usage)  # by the session that the caller named
        self._watches: Counter[str] = Counter()
        self._upstreams: dict[str, None] = {}
        self._hooked: set[str] = set()  # the sessions in which a hook has fired

    @cached_property
    def _db(self) -> sqlite3.Connection:
        db = sqlite3.connect("")
        db.executescript(_SCHEMA)
        return db

    def add_seen(self, record: str, step: Step) -> None:
        labels = step.labels or {}
        if step.event in (names.SENSOR_STARTED, names.SENSOR_STOPPED):
            if names.MODELS in str(labels.get(names.KINDS)).split():
                self.relayed = self.relayed or Relayed()
                self._watches[str(labels.get(names.WATCH))] = step.event == names.SENSOR_STARTED
                self._watches += Counter()
        elif step.is_call:
            self._add_observations(step)
        elif not self.relayed:
            return
        elif step.event == names.MODEL_CALL:
            self.relayed.model_calls += 1
            session = _text(labels.get(names.SESSION))
            self._usage[session if session in self._usage or len(self._usage) < limits.LISTED else None].add_call(
                labels
            )
            if (upstream := _text(labels.get(names.UPSTREAM))) and len(self._upstreams) < limits.USAGE_MODELS:
                self._upstreams[upstream] = None
        elif step.event == names.TOOL_ISSUED:
            caller = labels.get(names.RUNTIME), labels.get(names.SESSION), step.agent and step.agent[0]
            texts = map(_text, (step.use_id, step.tool, step.input, *caller))
            row = _text(record), step.seq, step.at_ms, *texts
            self._db.execute("INSERT INTO issued VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, NULL, NULL)", row)
        elif step.event == names.TOOL_RETURNED:
            said = str(labels.get(names.RESULT)), *map(labels.get, (names.HOOK_NAME, names.HOOK_INPUTS, names.USE_ID))
            self._db.execute(
                "UPDATE issued SET result = ?, hook_name = ?, hook_inputs = ? "
                "WHERE rowid = (SELECT max(rowid) FROM issued WHERE use_id = ? AND result IS NULL)",
                [*map(_text, said)],
            )

    def _add_observations(self, step: Step) -> None:
        labels = step.labels or {}
        if unseen := labels.get(names.UNSEEN):
            # The gateway's gaps are of connections. One that names no sensor is the recorder's, and so everyone's.
            of_gateway = step.tool == tool_of("connect") or (unseen != "quota" and names.SENSOR not in labels)
            if self.relayed and step.outside and unseen in ("gap", "quota", "malformed") and of_gateway:
                self.relayed.gaps += 1
        elif names.PEERS in labels and labels.get(names.BY) != "provider":
            for seen in (found.observation for found in recorded_in(step)):
                peers = [(_text(f"{name}:{seen.port}"),) for name in (seen.host, seen.address) if name]
                self._db.executemany("INSERT OR IGNORE INTO peer VALUES (?)", peers)

    def add_reported(self, session: str, step: Step) -> None:
        if step.is_tool or step.event in (names.SESSION_START, names.USER_PROMPT, names.STOP):
            self._hooked.add(base_session(session))
        if step.is_tool and step.answers is None:
            row = _text(session), step.seq, *map(_text, (step.use_id, step.tool, step.input))
            self._db.execute("INSERT INTO hook (session, seq, use_id, tool, input) VALUES (?, ?, ?, ?, ?)", row)

    def conclude(self, observed: Observed, scope: dict[str, list[str]] | None) -> Relayed | None:
        """`scope` is that of the boundary record's Admission."""
        if relayed := self.relayed:
            relayed.ended = observed.closed and not self._watches
            relayed.direct = {peer: self._direct(peer, observed, scope) for peer in self._upstreams}
            self._match()
            for call in self._issued("1 ORDER BY rowid"):
                self._judge(relayed, call)
        if "_db" in vars(self):
            self._db.close()
        return relayed

    def usage_by_session(self, sessions: Iterable[str]) -> dict[str | None, Usage]:
        """What belongs to none of them is under None. A session with successors has it all in its first record."""
        firsts = {base_session(session): session for session in reversed([*sessions])}
        only = next(iter(firsts.values())) if len(firsts) == 1 else None
        found: dict[str | None, Usage] = {}
        for named, usage in self._usage.items():
            found.setdefault(firsts.get(record_session(named)) if named else only, Usage()).include(usage)
        return found

    def _issued(self, where: str) -> Iterable[_Issued]:
        return map(_Issued._make, self._db.execute(f"SELECT rowid, * FROM issued WHERE {where}"))

    def _match(self) -> None:
        """Each line of a hook stands for one call at most. The surest matches are made first."""
        self._db.executescript(_INDEXES)
        for call in self._issued("1 ORDER BY rowid"):
            self._take(call, "by_id", "use_id = ?", call.use_id)
        for did_run in ("result = 'ran'", "result IS NOT 'ran'"):
            for call in self._issued(f"hook IS NULL AND {did_run} ORDER BY rowid"):
                for given in call.inputs:
                    if self._take(call, "by_input", "tool = ? AND input = ?", call.hook_name or call.tool, given):
                        break
        for call in self._issued("hook IS NULL AND result = 'ran' AND runtime NOT NULL ORDER BY rowid"):
            if call.runtime == _WITHOUT_IDS:
                self._take(call, "by_tool", "tool = ?", call.hook_name or call.tool)
            elif call.takes_any_input:
                self._take(call, "by_id", "use_id IS NULL AND tool = ?", call.hook_name or call.tool)

    def _take(self, call: _Issued, index: str, where: str, *values: object) -> bool:
        query = f"SELECT rowid FROM hook INDEXED BY {index} WHERE NOT taken AND {where} LIMIT 1"
        if found := self._db.execute(query, values).fetchone():
            self._db.execute("UPDATE hook SET taken = 1 WHERE rowid = ?", found)
            self._db.execute("UPDATE issued SET hook = ? WHERE rowid = ?", (*found, call.row))
        return bool(found)

    def _judge(self, relayed: Relayed, call: _Issued) -> None:
        relayed.issued += 1
        if call.hook:
            relayed.reported += 1
            query = "SELECT session, seq, tool, input FROM hook WHERE rowid = ?"
            session, seq, tool, given = self._db.execute(query, (call.hook,)).fetchone()
            # Codex CLI puts a tool's namespace before its name.
            same_tool = (tool or "").endswith(call.hook_name or call.tool or "")
            if same_tool and given in call.inputs:
                return
            if not (call.result and call.runtime and given) or (same_tool and call.takes_any_input):
                relayed.not_compared += 1
            else:
                relayed.other_input.add(call.as_json() | {"reported": {"session": session, "seq": seq, "tool": tool}})
        elif call.result in (None, "rejected"):
            (relayed.rejected if call.result else relayed.without_result).add(call.as_json())
        elif not call.runtime:
            relayed.of_programs.add(call.as_json())
        else:  # where no hook ever fired, no call is excused that may have run
            has_hooks = record_session(call.session) in self._hooked if call.session else bool(self._hooked)
            excused = {"no_hook": relayed.without_hook, "unclear": relayed.unclear} if has_hooks else {}
            excused.get(str(call.result), relayed.unreported).add(call.as_json())

    def _direct(self, peer: str, observed: Observed, scope: dict[str, list[str]] | None) -> Direct:
        if self._db.execute("SELECT 1 FROM peer WHERE name = ?", (peer,)).fetchone():
            return "seen"
        if "connections" not in observed.covered or not (observed.section and scope):
            return "unobserved"
        direct = Observation("connect", host=peer.rpartition(":")[0])
        if Judge(scope, observed.section, Surroundings()).judge(direct) is Judgement.UNRECORDED:
            return "unrecorded"
        return "unobserved" if observed.unseen or observed.unlisted or observed.accepted else "not seen"


def _text(value: object) -> str | None:
    """SQLite takes no lone surrogate, and a forged label may be of any type or length."""
    return None if value is None else str(value)[: 4 * limits.NAME_CHARS].encode(errors="replace").decode()
