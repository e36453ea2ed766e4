"""The tools through which a model reaches its spilled results, its notes and the queue of lessons."""

from collections.abc import Callable, Mapping
from typing import Any

from recorderd_format.errors import BadData
from recorderd_journal.harness.lessons import Lessons
from recorderd_journal.harness.notes import Notes
from recorderd_journal.harness.spills import OPS, Spills

_TYPES = {"string": str, "integer": int}


def _tool(name: str, description: str, required: str, optional: str = "") -> dict[str, Any]:
    numbers = ("offset", "limit", "start", "count")
    properties = {key: {"type": "integer" if key in numbers else "string"} for key in f"{required} {optional}".split()}
    schema = {"type": "object", "properties": properties, "required": required.split()}
    return {"name": name, "description": description, "input_schema": schema}


JOURNAL_TOOLS = [
    _tool("read_tool_result", "Read part of a stored tool result, counting in bytes.", "handle", "offset limit"),
    _tool("search_tool_result", "Find text in a stored tool result, with each match's byte offset.", "handle query"),
    _tool("transform_result", f"Narrow a stored tool result. op is one of: {OPS}.", "handle op", "start count pattern"),
    _tool(
        "notes", "Keep notes that outlast compaction. action: write, read, delete or list.", "action", "name content"
    ),
    _tool(
        "propose_memory", "Propose a lesson for later runs, for a person to review.", "title content", "kind evidence"
    ),
]
TOOL_NAMES = [tool["name"] for tool in JOURNAL_TOOLS]


def serve_tool(name: str, given: Mapping[str, Any], spills: Spills, notes: Notes, lessons: Lessons) -> str:
    if name not in TOOL_NAMES:
        raise BadData(f"the journal has no tool named {name!r}")
    schema = JOURNAL_TOOLS[TOOL_NAMES.index(name)]["input_schema"]
    arguments = {key: given[key] for key in schema["properties"] if given.get(key) is not None}
    for key, wanted in schema["properties"].items():
        if (key in arguments or key in schema["required"]) and type(arguments.get(key)) is not _TYPES[wanted["type"]]:
            raise BadData(f"{name} needs {key}, of the type {wanted['type']}")
    served: list[Callable[..., str]] = [spills.read, spills.search, spills.transform, notes.run, lessons.propose]
    return served[TOOL_NAMES.index(name)](**arguments)
