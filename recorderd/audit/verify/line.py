"""A line with its types, and the text that its hash and signatures cover."""

from typing import Annotated, Any, Generic, TypeVar

import msgspec

from recorderd.audit.verify.reading import parse_line
from recorderd_format import limits, names
from recorderd_format.canonical import parse
from recorderd_format.errors import BadData, Prefixed
from recorderd_format.lines import signed_text

Value = TypeVar("Value")  # of a field that no gate depends on
Whole = Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)]


class Unsupported(BadData):
    """The line may be sound, in a form that this checker does not know."""


class _Fields(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """Fields stand in canonical order, so that encoding gives the canonical form."""


class Tool(_Fields, kw_only=True):
    mcp_server: str | None = None
    name: str = ""
    use_id: str | None = None


class Agent(_Fields, kw_only=True):
    id: str | None = None
    type: str | None = None


class LineScope(_Fields, kw_only=True):
    """The four lists on an `Admission`; `touched` and `outside` on a `PreToolUse`."""

    datasets: list[str] | None = None
    hosts: list[str] | None = None
    outside: dict[str, bool | list[str]] | None = None
    paths: list[str] | None = None
    tools: list[str] | None = None
    touched: dict[str, list[str]] | None = None


class RecordLine(_Fields, Generic[Value], kw_only=True):
    agent: Agent | None = None
    bytes: dict[str, Value] | None = None
    count: Whole | None = None
    duration_ms: Value | None = None
    event: Annotated[str, msgspec.Meta(min_length=1)]
    fp: dict[str, str] | None = None
    fp_cwd: str | None = None
    fp_purpose: str | None = None
    hash: str = ""
    head: str | None = None
    interrupted: Value | None = None
    key: str
    key_id: str | None = None
    labels: dict[str, Value] | None = None
    model: Value | None = None
    permission_mode: Value | None = None
    policy_sha256: str | None = None
    pq_alg: str | None = None
    pq_public_key: str | None = None
    prev: str
    prompt_id: Value | None = None
    public_key: str | None = None
    reason: Value | None = None
    recorder: str | None = None
    scope: LineScope | None = None
    seq: Whole
    session: str
    sig: str = ""
    sig_pq: str = ""
    source: Value | None = None
    t: str
    tool: Tool | None = None
    v: str


AnyLine = RecordLine[Any]
_decode = msgspec.json.Decoder(RecordLine[str | Whole | bool]).decode
_encode = msgspec.json.Encoder(order="deterministic").encode
_SIGNED_BY = len(',"hash":"","sig":""')
_SIGNED_AGAIN = len(',"sig_pq":""')


def decode_line(raw: bytes) -> tuple[AnyLine, bytes]:
    """Raises `BadData` unless `raw` is a line of the format."""
    return _decode_fast(raw) or _decode_general(raw)


def _decode_fast(raw: bytes) -> tuple[AnyLine, bytes] | None:
    """A line without fractions or characters past U+FFFF, where msgspec writes what JavaScript does.

    No spelling of a line is shorter than msgspec's. So at the same length, no field was unknown or given twice.
    """
    if len(raw) > limits.LINE_BYTES or not (raw.isascii() or max(raw) < 0xF0):
        return None
    try:
        line = _decode(raw)
    except (ValueError, RecursionError):
        return None
    digest, sig, sig_pq = line.hash, line.sig, line.sig_pq
    line.hash = line.sig = line.sig_pq = ""
    text = _encode(line)
    line.hash, line.sig, line.sig_pq = digest, sig, sig_pq
    size = len(text) + len(digest) + len(sig) + _SIGNED_BY + (len(sig_pq) + _SIGNED_AGAIN if sig_pq else 0)
    return (line, text) if digest and sig and size == len(raw) and line.v == names.LINE_VERSION else None


def _decode_general(raw: bytes) -> tuple[AnyLine, bytes]:
    line = parse_line(raw)
    version = line.get("v")
    if version != names.LINE_VERSION:
        other = isinstance(version, str) and version.startswith("hive.agent-action/")
        raise Unsupported(f"of the version {version!s:.40}") if other else BadData(f"no {names.LINE_VERSION} line")
    if "form" in line:
        raise Unsupported(f'in the form "{line["form"]!s:.40}", which is hashed another way')
    text = signed_text(line)
    signatures = {name: line[name] for name in ("hash", "sig", "sig_pq") if name in line}
    with Prefixed("not as the format has it: ", ValueError):  # from the signed text, where 1.0 has become 1
        return msgspec.convert(parse(text) | signatures, AnyLine), text
