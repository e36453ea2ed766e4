"""A tool's input and result, laid out by their shape. What no shape covers is listed by name, so nothing is lost."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from recorderd.audit.transcript import diffs
from recorderd.audit.transcript.entries import Block, Form, Proof
from recorderd.audit.transcript.messages import text_of
from recorderd.audit.transcript.shapes import mapping, text

_COMMANDS = ("command", "cmd")
_PATHS = ("file_path", "notebook_path", "absolute_path")
_SUBJECTS = (*_COMMANDS, *_PATHS, "pattern", "url", "query", "description", "path", "dir_path", "skill", "subject")
_SUBJECT_CHARS = 160
_PROSE = ("prompt", "plan")
_GEMINI_WRAPPING = re.compile(
    r"\A<untrusted_context>\n(?:Output: )?|(?:\nProcess Group PGID: \d+)?\n</untrusted_context>\Z"
)
_TICKS = {"completed": "[x]", "in_progress": "[>]"}


def subject_of(given: object, root: str) -> str:
    """What a call is about, on one line."""
    fields = mapping(given)
    if patch := _patch_in(given):
        found = ", ".join(path for path, _ in diffs.of_patch(patch))
    else:
        named = next((fields[name] for name in _SUBJECTS if text(fields.get(name))), None)
        found = named or (", ".join(members(fields).split("\n", 8)[:8]) if fields else text(given))
    found = found.removeprefix(f"{root}/") if root else found
    line = " ".join(found[: 4 * _SUBJECT_CHARS].split())
    return line if len(line) <= _SUBJECT_CHARS else f"{line[:_SUBJECT_CHARS]}…"


def input_blocks(given: object, proof: Proof, subject: str, hunks: object = None) -> Iterator[Block]:
    """`hunks` is the runtime's own account of an edit, which has the lines around it."""
    if patch := _patch_in(given):
        yield from (Block("diff", path, lines, proof) for path, lines in diffs.of_patch(patch))
        if not (given := {name: value for name, value in mapping(given).items() if value != patch}):
            return
    if not isinstance(given, dict):
        yield Block("output", "input", shown(given), proof)
        return
    rest = dict(given)
    match given:
        case {"command": str(command)} | {"cmd": str(command)}:
            rest.pop("command" if given.get("command") == command else "cmd")
            yield Block("command", "", command, proof)
        case {"old_string": str(old), "new_string": str(new)}:
            del rest["old_string"], rest["new_string"]
            lines = diffs.of_hunks(hunks) if isinstance(hunks, list) and hunks else diffs.between(old, new)
            yield Block("diff", "", lines, proof)
        case {"edits": list(edits), "file_path": str()} if all("old_string" in mapping(edit) for edit in edits):
            del rest["edits"]
            each = (diffs.between(text(edit["old_string"]), text(edit.get("new_string"))) for edit in edits)
            yield Block("diff", "", "\n@@\n".join(each), proof)
        case {"content": str(content), "file_path": str()}:
            del rest["content"]
            lines = diffs.of_hunks(hunks) if isinstance(hunks, list) and hunks else diffs.between("", content)
            yield Block("diff", "", lines, proof)
        case {"todos": list(todos)} if all(text(mapping(todo).get("content")) for todo in todos):
            del rest["todos"]
            ticked = (f"{_TICKS.get(text(todo.get('status')), '[ ]')} {todo['content']}" for todo in todos)
            yield Block("output", "", "\n".join(ticked), proof)
    for name in _PROSE:
        if text(rest.get(name)):
            yield Block("markdown", name, rest.pop(name), proof)
    if rest or not given:
        is_told = len(rest) < len(given) or (len(rest) == 1 and text(next(iter(rest.values()))).endswith(subject))
        yield Block(
            "members", "input", members(rest), proof, minor=is_told or members(rest).replace("\n", ", ") == subject
        )


def result_blocks(result: object, proof: Proof, *, failed: bool, label: str = "") -> Iterator[Block]:
    form: Form = "error" if failed else "output"
    fields, used = mapping(result), tuple[str, ...]()
    match result:
        case {"stdout": str(out), "stderr": str(errors)}:
            said, used = out, ("stdout", "stderr")
        case {"structuredPatch": list()}:
            said, used, fields = "", (), {}  # the input's diff has told it
            if mapping(result).get("userModified"):
                said = "The user changed this edit before accepting it."
        case {"file": {"content": str(said)}}:
            fields, used = fields | fields["file"], ("file", "content")
        case {"llmContent": str(whole), **others}:
            said, used = _GEMINI_WRAPPING.sub("", whole), ("llmContent", "returnDisplay")
            if "fileDiff" in mapping(others.get("returnDisplay")):
                said, used = "", ("returnDisplay",)
        case {"llmContent": list(parts)} if _is_text(parts):
            said, used = _GEMINI_WRAPPING.sub("", text_of(parts)), ("llmContent", "returnDisplay")
        case {"agentId": str(), "content": list(parts)}:
            said, used, form = text_of(parts), ("content", "prompt"), "markdown"  # the input has the prompt
        case {"content": str(said)}:
            used = ("content",)
        case {"content": list(parts)} if _is_text(parts):
            said, used = text_of(parts), ("content",)
        case {"filenames": list(files)} if all(isinstance(file, str) for file in files):
            said, used = "\n".join(files), ("filenames",)
        case {"message": str(said)} if failed:
            used = ("message",)
        case {"output": str(said)} | {"error": str(said)} | {"result": str(said)}:
            used = tuple(name for name in ("output", "error", "result") if fields.get(name) == said)
        case list(parts) if _is_text(parts):
            said = text_of(parts)
        case _:
            said, fields = shown(result), {}
    errors = text(fields.get("stderr")) if "stderr" in used else ""
    rest = {k: v for k, v in fields.items() if k not in used and (v or type(v) is int)}
    if said or not (errors or rest or "structuredPatch" in mapping(result)):
        yield Block(form, label, said, proof)
    if errors:
        yield Block("output", "stderr", errors, proof)
    if rest:
        yield Block("members", "result", members(rest), proof, minor=True)


def members(fields: Mapping[str, Any]) -> str:
    lines = ((name, shown(value)) for name, value in fields.items())
    return "\n".join(f"{name}: {value}".replace("\n", "\n  ") for name, value in lines)


def shown(value: object) -> str:
    if isinstance(value, str):
        return value
    short = json.dumps(value, ensure_ascii=False)
    return short if len(short) <= 80 else json.dumps(value, ensure_ascii=False, indent=2)


def _is_text(parts: list[Any]) -> bool:
    return bool(parts) and all(
        isinstance(part, dict) and part.keys() <= {"type", "text"} and text(part.get("text")) for part in parts
    )


def _patch_in(given: object) -> str:
    patch = text(given) or text(mapping(given).get("command"))
    return patch if patch.startswith("*** Begin Patch") else ""
