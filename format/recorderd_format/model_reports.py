"""What the gateway reports of model calls, and its lines in a boundary record. record.md has the shape."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from recorderd_format import limits, names

Result = Literal["ran", "rejected", "unclear", "no_hook"]

_Fingerprint = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
Name = Annotated[str, Meta(pattern=rf"^[!-~]{{1,{limits.NAME_CHARS}}}\Z")]
Count = Annotated[int, Meta(ge=0, le=2**40)]


class Tokens(Struct, frozen=True, forbid_unknown_fields=True):
    """The counts never overlap: a whole prompt is the sum of three."""

    input_tokens: Count = 0
    output_tokens: Count = 0
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0

    def labels(self) -> dict[str, int]:
        return {label: getattr(self, count) for count, label in names.TOKENS.items()}


class _Report(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, tag_field="type"):
    pass


class _FromCaller(_Report, kw_only=True):
    runtime: Name | None = None  # None for a program that is not known to have hooks
    session: Name | None = None  # as the caller says
    agent: Name | None = None


class ModelCalled(_FromCaller, kw_only=True, tag="call"):
    model: Name
    provider: Name
    request: _Fingerprint
    answer: _Fingerprint
    tokens: Tokens | None = None  # None if the provider gave no counts
    failed: Name | None = None  # why the answer is not whole
    upstream: Name | None = None  # the provider's host
    duration_ms: Count = 0


class ToolIssued(_FromCaller, kw_only=True, tag="issued"):
    id: Name  # the model's, or else one of the gateway's own
    name: Name
    input: _Fingerprint


class ToolReturned(_Report, kw_only=True, tag="returned"):
    """An issued call's result has gone back to the model."""

    id: Name
    result: Result
    hook_name: Name | None = None  # what the runtime calls the tool in its hooks
    # The forms in which it may give the input to its hooks
    hook_inputs: Annotated[tuple[_Fingerprint, ...], Meta(max_length=8)] = ()
    any_input: bool = False  # or in another, which depends on what the gateway cannot know
    response: _Fingerprint | None = None  # of the result as the model got it


class JournalVouched(_Report, kw_only=True, tag="journal"):
    """A sandbox's journals are the gateway's alone, so no session's record can vouch for them."""

    run: Name
    head: _Fingerprint  # of a `JournalHead`'s fields


ModelReport = ModelCalled | ToolIssued | ToolReturned | JournalVouched


def line_of(report: ModelReport) -> tuple[dict[str, Any], dict[str, Any]]:
    """The line's fields and labels."""
    fields: dict[str, Any]
    labels: dict[str, Any]
    if isinstance(report, JournalVouched):
        return {"event": names.JOURNAL_HEAD, "fp": {"event_fields": report.head}}, {names.JOURNAL_RUN: report.run}
    if isinstance(report, ToolReturned):
        fields = {"event": names.TOOL_RETURNED, **({"fp": {"response": report.response}} if report.response else {})}
        inputs = " ".join([*report.hook_inputs, *[names.ANY_INPUT] * report.any_input]) or None
        labels = {names.USE_ID: report.id, names.RESULT: report.result}
        labels |= {names.HOOK_NAME: report.hook_name, names.HOOK_INPUTS: inputs}
    else:
        labels = {names.RUNTIME: report.runtime, names.SESSION: report.session}
        if isinstance(report, ToolIssued):
            tool = {"name": report.name, "use_id": report.id}
            fields = {"event": names.TOOL_ISSUED, "tool": tool, "fp": {"input": report.input}}
        else:
            fields = {"event": names.MODEL_CALL, "fp": {"input": report.request, "response": report.answer}}
            fields["duration_ms"] = report.duration_ms
            labels |= {names.MODEL: report.model, names.PROVIDER: report.provider, names.FAILED: report.failed}
            labels |= {names.UPSTREAM: report.upstream, **(report.tokens.labels() if report.tokens else {})}
        if report.agent:
            fields["agent"] = {"id": report.agent}
    return fields, {name: value for name, value in labels.items() if value is not None}
