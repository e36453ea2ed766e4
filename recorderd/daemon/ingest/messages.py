"""What a client may send, and the line's fields that come of it. The sender is the agent that we record."""

from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, UnsetType

from recorderd.daemon.ingest.roots import rebased
from recorderd.daemon.store.record import Record
from recorderd.daemon.tenant import Role
from recorderd_format import limits, names
from recorderd_format.admission import Labels
from recorderd_format.canonical import code_units
from recorderd_format.errors import BadData
from recorderd_format.lines import Line
from recorderd_format.scope import Scope, is_dataset, is_host

_Fingerprint = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
_Count = Annotated[int, Meta(ge=0, le=2**53)]
_Path = Annotated[str, Meta(max_length=limits.PATH_CHARS)]
_Entries = Annotated[list[_Path], Meta(max_length=limits.TOUCHED_ENTRIES)]
_OF_A_MODEL = rf"[!-~]{{1,{limits.NAME_CHARS}}}(,[0-9]{{1,18}}){{5}}"
_USAGE = rf"\A[0-9]{{1,18}}[{names.AT_LEAST}]?( (?>{_OF_A_MODEL}(?= |\Z))){{0,{limits.USAGE_MODELS}}}\Z"
_DROPPED: Any = UNSET


class _StrictStruct(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    pass


class _ToolFields(_StrictStruct):
    name: str
    use_id: str | UnsetType = UNSET
    mcp_server: str | UnsetType = UNSET


class _AgentFields(_StrictStruct):
    id: str | UnsetType = UNSET
    type: str | UnsetType = UNSET


_VALUES = ("input", "response", "error", "prompt", "last_message", "event_fields")
_Fingerprints = msgspec.defstruct("fp", [(name, _Fingerprint, UNSET) for name in _VALUES], bases=(_StrictStruct,))
_Sizes = msgspec.defstruct("bytes", [(name, _Count, UNSET) for name in _VALUES], bases=(_StrictStruct,))


class EventDescription(_StrictStruct):
    event: str
    session: str | UnsetType = UNSET
    tool: _ToolFields | UnsetType = UNSET
    agent: _AgentFields | UnsetType = UNSET
    prompt_id: str | UnsetType = UNSET
    permission_mode: str | UnsetType = UNSET
    source: str | UnsetType = UNSET
    model: str | UnsetType = UNSET
    reason: str | UnsetType = UNSET
    fp_cwd: _Fingerprint | UnsetType = UNSET
    fp: _Fingerprints | UnsetType = UNSET  # type: ignore[valid-type]
    bytes: _Sizes | UnsetType = UNSET  # type: ignore[valid-type]
    duration_ms: _Count | Annotated[float, Meta(ge=0, le=2**53)] | UnsetType = UNSET
    interrupted: bool | UnsetType = UNSET
    # The reference's hook sends these from 1.3 on. Some are salted and not keyed, so none may reach a record.
    nonce: msgspec.Raw = _DROPPED
    vals: msgspec.Raw = _DROPPED
    vals_fk: msgspec.Raw = _DROPPED
    answer_fp: msgspec.Raw = _DROPPED
    answer_vals_fk: msgspec.Raw = _DROPPED
    delivery_fp: msgspec.Raw = _DROPPED


class TouchedLists(_StrictStruct):
    paths: _Entries = []  # msgspec copies it
    hosts: _Entries = []
    datasets: _Entries = []


class Message(_StrictStruct):
    session_id: Annotated[str, Meta(max_length=limits.SESSION_ID_CHARS)] = ""
    desc: EventDescription | None = None
    touched: TouchedLists | None = None
    id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16,32}\Z")] | None = None
    via: Annotated[str, Meta(pattern=r"\A[a-z]{1,16}\Z")] | None = None
    late: bool = False
    tried_ms: _Count | None = None
    partial: bool = False
    lost: Annotated[int, Meta(ge=1, le=2**31)] | None = None
    policy: Annotated[str, Meta(max_length=limits.PATH_CHARS, pattern=r"\A/[^\x00]*\Z")] | None = None
    root: Annotated[str, Meta(max_length=limits.PATH_CHARS, pattern=r"\A/[^\x00]*\Z")] | None = None
    usage: Annotated[str, Meta(pattern=_USAGE)] | None = None
    progress: bool = False
    ping: bool = False


_MAY_SEND = {Role.HOOK: names.is_client_event}
_USUAL_EVENTS = frozenset((names.PRE_TOOL_USE, names.POST_TOOL_USE, names.USER_PROMPT, names.STOP))
_decode = msgspec.json.Decoder(Message).decode


def read_message(data: bytes, default_session: str = "", role: Role = Role.HOOK) -> Message:
    """Raises `BadData` for all that is not exactly a message."""
    if len(data) > limits.MESSAGE_BYTES:
        raise BadData(f"a message is at most {limits.MESSAGE_BYTES:,} bytes")
    try:
        message = _decode(data.removeprefix(b"\xef\xbb\xbf"))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadData(str(error)[:200]) from None
    if message.ping:
        return message
    message.session_id = message.session_id or default_session
    if not message.session_id:
        raise BadData("session_id is missing or empty")
    if (message.desc is None) == (message.lost is None):
        raise BadData("a message has either desc or lost")
    if desc := message.desc:
        _check_description(desc, message.session_id, role)
        desc.nonce = desc.vals = desc.vals_fk = desc.answer_fp = desc.answer_vals_fk = desc.delivery_fp = _DROPPED
        desc.session = UNSET
        if desc.event not in _USUAL_EVENTS and names.is_call_by_another_name(desc.event, desc.tool is not UNSET):
            desc.event, message.partial = names.PRE_TOOL_USE, True  # its sender has not read it as a call
    return message


def _check_description(desc: EventDescription, session_id: str, role: Role) -> None:
    if not _MAY_SEND[role](desc.event):
        raise BadData("desc.event is not an event that a client may send")
    if desc.session is not UNSET and desc.session != session_id:
        raise BadData("desc.session differs from session_id")
    words = [desc.prompt_id, desc.permission_mode, desc.source, desc.model, desc.reason]
    if desc.tool is not UNSET:
        words += desc.tool.name, desc.tool.use_id, desc.tool.mcp_server
    if desc.agent is not UNSET:
        words += desc.agent.id, desc.agent.type
    for word in words:
        if word is not UNSET and not names.is_identifier(word):
            raise BadData(f"a name or id in desc is empty, over {limits.NAME_CHARS} characters, or reads like text")


def line_fields(message: Message, record: Record) -> tuple[Line, Labels]:
    """The fields and labels that the message gives its line."""
    labels: Labels = {}
    if message.id:
        labels[names.DELIVERY_ID] = message.id
    if message.late:
        labels[names.LATE] = True
        if message.tried_ms is not None:
            labels[names.TRIED_MS] = message.tried_ms
    if message.lost:
        labels[names.LOST] = message.lost
        return {"event": names.LOST_EVENTS}, labels
    if message.via:
        labels[names.VIA] = message.via
    if message.usage:
        labels[names.USAGE] = message.usage
    fields: Line = msgspec.to_builtins(message.desc)
    partial = message.partial
    if fields["event"] == names.PRE_TOOL_USE:
        if "tool" not in fields:
            fields["tool"], partial = {"name": "unknown"}, True
        if scope := record.scope:
            tool, sent = fields["tool"]["name"], message.touched or TouchedLists()
            paths, whole = rebased(sent.paths, message.root, record.root) if record.root else (sent.paths, True)
            partial = partial or message.touched is None or not whole
            touched = _touched(sent, [*paths, names.PARTIAL_PATH] if partial else paths, scope)
            if record.exclusions:
                touched = record.exclusions.marked(tool, touched, record.root)
            touched = {kind: sorted(set(each), key=code_units) if each[1:] else each for kind, each in touched.items()}
            fields["scope"] = {"touched": touched, "outside": scope.outside(tool, touched)}
    if partial:
        labels[names.PARTIAL] = True
    return fields, labels


def _touched(sent: TouchedLists, paths: list[str], scope: Scope) -> dict[str, list[str]]:
    lists = {
        "paths": paths,
        "hosts": [h.lower() if h.isascii() and is_host(h.lower()) else names.MALFORMED_NAME for h in sent.hosts],
    }
    if scope.lists_datasets:
        lists["datasets"] = [name if is_dataset(name) else names.MALFORMED_NAME for name in sent.datasets]
    return lists
