"""An agent that works out what a customer owes. docs/researcher/harness-forks.md forks and resumes it."""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import anthropic

import recorderd

HERE = Path(__file__).parent
BOOKS = json.loads((HERE / "invoices.json").read_text())
TASK = "How much does Acme still owe?"


def list_documents(customer: str) -> list[str]:
    return [number for number, document in BOOKS.items() if document["customer"] == customer]


def read_document(number: str) -> Any:
    return BOOKS[number]


def described(name: str, description: str, argument: str) -> Any:
    schema = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    return {"name": name, "description": description, "input_schema": schema}


FUNCTIONS: dict[str, Any] = {"list_documents": list_documents, "read_document": read_document}
TOOLS = [
    described("list_documents", "The numbers of a customer's documents.", "customer"),
    described("read_document", "One document.", "number"),
]


def use_tool(session: recorderd.Session, request: anthropic.types.ToolUseBlock) -> dict[str, Any]:
    with session.tool(request.name, request.input, id=request.id) as call:
        try:
            call.result = FUNCTIONS[request.name](**request.input)
        except (KeyError, TypeError) as error:
            call.error = repr(error)
    return {"type": "tool_result", "tool_use_id": request.id, "content": call.for_model(), "is_error": bool(call.error)}


def work(session: recorderd.Session, router: recorderd.ModelRouter[anthropic.Anthropic], messages: list[Any]) -> str:
    """Returns the run's status."""
    journal = router.journal
    for _ in range(journal.harness.settings["max_turns"]):
        turn = router.next_turn(messages)
        if turn.stop_reason:
            session.close(status="stopped", reason=turn.stop_reason)
            return "stopped"
        answer = router.client.messages.create(
            model=router.model,
            max_tokens=1024,
            system=journal.harness.settings["system_prompt"],
            tools=TOOLS,
            messages=turn.messages,
        )
        messages = [*turn.messages, {"role": "assistant", "content": answer.content}]
        if requests := [block for block in answer.content if block.type == "tool_use"]:
            messages.append({"role": "user", "content": [use_tool(session, request) for request in requests]})
            continue
        amount = "".join(block.text for block in answer.content if block.type == "text").strip()
        right = amount.lstrip("$").removesuffix(".00") == "90"
        journal.verification("balance", right, "" if right else f"the books do not show {amount}")
        status = "success" if right else "verify_failed"
        session.close(amount, status=status)
        return status
    session.close(status="max_turns")
    return "max_turns"


def main() -> int:
    if "HIVE_FORK" in os.environ:
        fork = recorderd.resume()
        journal, messages = fork.start_journal(), fork.messages
    else:
        journal = recorderd.Journal(recorderd.Harness.load(HERE), input=TASK)
        messages = [{"role": "user", "content": TASK}]
    router = recorderd.ModelRouter(journal, {"anthropic": lambda: journal.wrap(anthropic.Anthropic())})
    with contextlib.ExitStack() as stack:
        session = stack.enter_context(recorderd.Session(journal=journal))
        if socket := os.environ.get("AGENT_CONTROL_SOCKET"):
            stack.enter_context(recorderd.ControlSocket(socket, router))
        status = work(session, router, messages)
    print(journal.run_id, status)
    return 0 if status == "success" else 1


if __name__ == "__main__":
    sys.exit(main())
