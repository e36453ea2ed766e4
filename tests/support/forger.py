"""Makes records with real keys: honest ones, and every kind that their owner could forge."""

import base64
import hashlib
import json
from pathlib import Path

from recorderd.datadir.layout import companion
from recorderd_format import merkle, names, successions
from recorderd_format.admission import Admission, boundary_policy, policy_sha256, scope_lists
from recorderd_format.boundary import Judgement, section_of
from recorderd_format.boundary_lines import lines_of
from recorderd_format.canonical import canonical
from recorderd_format.fingerprint import Fingerprinter
from recorderd_format.lines import format_time, now_ms, parse_time, session_fp, sign_line
from recorderd_format.observations import COVERAGE, Observation, Surroundings
from recorderd_format.scope import Scope
from recorderd_format.signing import PqSigningKey, SigningKey
from recorderd_format.statements import Head, Statement
from recorderd_format.successions import RecorderIdentity

POLICY = {"tools": ["Read", "Edit", "Bash", "Agent"], "paths": ["**"], "hosts": ["*.example.org"]}
OBSERVED_POLICY = {
    **POLICY,
    "boundary": {"read": ["/usr/**"], "write": ["/tmp/**"], "unreadable": ["/usr/bin/ssh-agent"]},
}
FINGERPRINT_KEY = bytes(range(32))
_CHAINED = ("seq", "prev", "hash", "sig", "sig_pq", "count", "head")


def seed(name):
    return hashlib.sha256(name.encode()).digest()


def key_of(name):
    return SigningKey(seed(name))


RECORDER, WITNESS, SECOND_WITNESS = key_of("recorder"), key_of("witness"), key_of("second witness")


class Forger:
    """Starts a record. `first` adds to line 0 or replaces its fields, as the keywords of `add` do for other lines."""

    def __init__(self, session="s1", *, key=RECORDER, pq=None, policy=POLICY, at_ms=None, single=False, **first):
        self.session, self.key, self.policy = session, key, policy
        self.pq_key = PqSigningKey(seed(pq)) if pq else None
        self.at_ms = now_ms() if at_ms is None else at_ms
        self.fingerprinter = Fingerprinter(FINGERPRINT_KEY, single=single)
        self.raws, self.statements, self.tokens, self.proofs = [], [], [], []
        self._head = names.GENESIS
        self._scope = policy and Scope(scope_lists(policy))
        opening = {"public_key": key.public_key, "key_id": key.key_id, "recorder": "recorderd/0.1.0"}
        if pq:
            opening |= {"pq_alg": "ML-DSA-65", "pq_public_key": self.pq_key.public_key}
        self.add(names.RECORDER_KEY, **{**opening, "labels": {names.MODE: names.MODE_SERVICE}, **first})
        if policy:
            labels = self._admission_labels()
            self.add(names.ADMISSION, scope=scope_lists(policy), policy_sha256=policy_sha256(policy), labels=labels)

    def _admission_labels(self):
        return self.policy.get("labels")

    def line(self, seq):
        return json.loads(self.raws[seq])

    def add(self, event, *, after_ms=10, values=None, **fields):
        """Signs a line. A field that is None is left out, and `values` are fingerprinted."""
        self.at_ms += after_ms
        body = {"v": names.LINE_VERSION, "seq": len(self.raws), "prev": self._head, "t": format_time(self.at_ms)}
        body |= {"key": self.key.key_id, "session": self.session, "event": event}
        if event == names.SEAL:
            body |= {"count": len(self.raws), "head": self._head}
        if values:
            prints = {name: self.fingerprinter(value) for name, value in values.items()}
            body["fp"], body["bytes"] = ({name: pair[part] for name, pair in prints.items()} for part in (0, 1))
        body = {name: value for name, value in (body | fields).items() if value is not None}
        raw, self._head = sign_line(body, self.key, self.pq_key)
        self.raws.append(raw)
        return self

    def ask(self, tool="Read", *, paths=(), hosts=(), use_id="", input=None, **fields):
        """Without `use_id` the call gets one; with None it has none."""
        use_id = f"call-{len(self.raws)}" if use_id == "" else use_id
        self.asked = {"name": tool, **({"use_id": use_id} if use_id else {})}
        self.input = {"line": len(self.raws)} if input is None else input
        if self._scope:
            touched = {"paths": list(paths), "hosts": list(hosts)}
            fields = {"scope": {"touched": touched, "outside": self._scope.outside(tool, touched)}, **fields}
        return self.add(names.PRE_TOOL_USE, tool=self.asked, values={"input": self.input}, **fields)

    def answer(self, *, failed=False, **fields):
        """The outcome of the last call."""
        event, name = (names.POST_TOOL_USE_FAILURE, "error") if failed else (names.POST_TOOL_USE, "response")
        return self.add(event, **{"tool": self.asked, "values": {"input": self.input, name: "done"}, **fields})

    def call(self, tool="Read", *, failed=False, paths=(), hosts=(), input=None, **fields):
        return self.ask(tool, paths=paths, hosts=hosts, input=input, **fields).answer(failed=failed, **fields)

    def close(self, **fields):
        return self.add(names.SESSION_END, **fields).add(names.SEAL, after_ms=0)

    def work(self):
        """A whole session, of 13 lines under an admission. Its calls are lines 4, 6 and 8; the last has no outcome."""
        self.add(names.SESSION_START, model="a-model").add(names.USER_PROMPT, values={"prompt": "Fix the bug."})
        self.call("Read", paths=["a.py"]).call("Bash", failed=True).ask("Bash", input={"command": "npm test"})
        return self.add(names.STOP).add(names.SEAL, after_ms=0).close()

    def rebuilt(self, edit):
        """The record signed again after `edit` has changed the list of its lines. Statements are left behind."""
        lines = [self.line(seq) for seq in range(len(self.raws))]
        edit(lines)
        other = Forger(self.session, key=self.key, policy=self.policy, at_ms=self.at_ms)
        other.raws, other._head, other.pq_key = [], names.GENESIS, self.pq_key
        for line in lines:
            other.add(**{name: value for name, value in line.items() if name not in _CHAINED})
        return other

    def behind_rotation(self, session):
        """A record under a new key, for an owner to withhold. Its `succession` is signed by this record's key."""
        other = Forger(session, key=key_of(f"the key of {session}"), policy=self.policy)
        other.succession = successions.sign(self.key, self.pq_key, RecorderIdentity(other.key.public_key), other.at_ms)
        return other

    def head(self, count):
        return Head(self.key.public_key, session_fp(self.session), count, self.line(count - 1)["hash"])

    def time_of(self, count):
        return parse_time(self.line(count - 1)["t"])

    def witnessed(self, witness=WITNESS, counts=None, *, lag_ms=5, at_ms=None, **other):
        """Statements at each of `counts`, or at every line. `other` replaces parts of the head."""
        for count in range(1, len(self.raws) + 1) if counts is None else counts:
            head = self.head(count)._replace(**other)
            self.statements.append(Statement.sign(head, witness, at_ms or self.time_of(count) + lag_ms).fields)
        return self

    def stamped(self, authority, counts=None, *, lag_ms=5, at_ms=None):
        """Tokens at each of `counts`, or at the start and the end."""
        for count in (1, len(self.raws)) if counts is None else counts:
            head = self.head(count).head
            token = base64.b64encode(authority.issue(bytes.fromhex(head), at_ms or self.time_of(count) + lag_ms))
            fields = {"count": count, "head": head, "tsa": "local", "token": token.decode()}
            self.tokens.append({"v": names.TIMESTAMP_VERSION, **fields})
        return self

    def batched(self, authority, counts=None, *, beside=(), lag_ms=5, at_ms=None):
        """As `stamped`, with proofs of tokens that also cover strangers' heads, and those of the forgers `beside`."""
        for count in (1, len(self.raws)) if counts is None else counts:
            heads = [forger.head(count).head for forger in (self, *beside)]
            tree = merkle.MerkleTree([*map(bytes.fromhex, heads), *map(seed, "abcd")])
            token = authority.issue(merkle.batch_imprint(tree.root), at_ms or self.time_of(count) + lag_ms)
            fields = {
                "v": names.PROOF_VERSION,
                "count": count,
                "tsa": "local",
                "token": base64.b64encode(token).decode(),
            }
            for index, forger in enumerate((self, *beside)):
                forger.proofs.append({**fields, "head": heads[index], **tree.proof(index)})
        return self

    def save(self, folder, name=None):
        path = Path(folder, f"{name or self.session}{names.RECORD_SUFFIX}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"".join(self.raws))
        for suffix, lines in zip(names.COMPANION_SUFFIXES, (self.statements, self.tokens, self.proofs), strict=True):
            Path(companion(path, suffix)).unlink(missing_ok=True)
            if lines:
                Path(companion(path, suffix)).write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        return path


class BoundaryForger(Forger):
    """Starts the boundary record of a run. `policy` is that of its sessions, and `kinds` are what its sensor covers."""

    def __init__(self, name="b1", *, policy=OBSERVED_POLICY, kinds=COVERAGE, labels=(), **options):
        self.sessions_policy = policy
        self._judge = Admission.of(policy).judge(Surroundings(root="/project"))
        labels = {names.MODE: names.MODE_SERVICE, names.BOUNDARY_OF: "run", **dict(labels)}
        super().__init__(names.BOUNDARY_PREFIX + name, policy=boundary_policy(policy), labels=labels, **options)
        if kinds:
            self.add(names.SENSOR_STARTED, labels={names.SENSOR: "seccomp", names.KINDS: " ".join(kinds)})

    def _admission_labels(self):
        section = canonical(section_of(self.sessions_policy)).decode()
        return {names.BOUNDARY_SECTION: section, names.SESSIONS_POLICY: policy_sha256(self.sessions_policy)}

    def begin(self, session="s1", **options):
        """A session in this run. The two name each other."""
        self.add(names.SESSION_OPENED, labels={names.SESSION: session})
        labels = {names.MODE: names.MODE_SERVICE, names.BOUNDARY: self.session}
        return Forger(session, **{"policy": self.sessions_policy, "at_ms": self.at_ms, "labels": labels, **options})

    def saw(self, kind, *paths, at=None, **fields):
        """Observations, made just after the last line of the session `at`, and judged as the daemon would."""
        at_ms = at.at_ms + 1 if at else self.at_ms
        self.at_ms = max(self.at_ms, at_ms)
        seen = [Observation(kind, path, at_ms=at_ms, **fields) for path in paths or [None]]
        for judgement in (Judgement.INSIDE, Judgement.OUTSIDE):
            alike = [one for one in seen if self._judge.judge(one) is judgement]
            for line, labels in lines_of(self._judge, alike, judgement is Judgement.OUTSIDE):
                self.add(**line, labels=labels)
        return self

    def end(self, *sessions, by="run"):
        self.at_ms = max([self.at_ms, *(session.at_ms for session in sessions)])
        return self.close(labels={names.CLOSED_BY: by})

    def successor(self):
        """Closes this record, as a rotation of keys would, and goes on in the next."""
        self.end(by="successor")
        follows = {names.FOLLOWS: self.session, names.FOLLOWS_COUNT: len(self.raws), names.FOLLOWS_HEAD: self._head}
        name, labels = self.session.removeprefix(names.BOUNDARY_PREFIX), {names.SUCCESSOR: "keys", **follows}
        return BoundaryForger(f"{name}~2", policy=self.sessions_policy, kinds=(), labels=labels, at_ms=self.at_ms)
