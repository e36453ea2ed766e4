"""`python scripted_model.py COMMAND…` runs a command against a scripted Messages API on loopback: no key, no cost.

The script looks up the customer's documents and adds up the unpaid ones. It subtracts credit notes only if the system
prompt mentions them, or if it is asked as an Opus model. This says nothing about how real models do.
With SCRIPTED_MODEL_LOG set, each request's body is added to that file as one line.
"""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


def blocks_for(request: dict[str, Any]) -> list[dict[str, Any]]:
    turns = [message["content"] for message in request["messages"] if isinstance(message["content"], list)]
    results = [json.loads(block["content"]) for turn in turns for block in turn if block["type"] == "tool_result"]
    if not results:
        return [{"type": "tool_use", "id": "toolu_list", "name": "list_documents", "input": {"customer": "Acme"}}]
    numbers, *documents = results
    if not documents:
        return [
            {"type": "tool_use", "id": f"toolu_{n}", "name": "read_document", "input": {"number": n}} for n in numbers
        ]
    careful = "credit note" in request.get("system", "").lower() or "opus" in request["model"]
    unpaid = [document for document in documents if not document["paid"]]
    total = sum(-d["amount"] if careful and d["kind"] == "credit note" else d["amount"] for d in unpaid)
    return [{"type": "text", "text": str(total)}]


class Messages(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if log := os.environ.get("SCRIPTED_MODEL_LOG"):
            with open(log, "ab") as file:
                file.write(body + b"\n")
        request = json.loads(body)
        blocks = blocks_for(request)
        message = {
            "id": "msg_scripted",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": blocks,
            "stop_reason": "tool_use" if blocks[0]["type"] == "tool_use" else "end_turn",
            "usage": {"input_tokens": len(body) // 4, "output_tokens": 20},
        }
        reply = json.dumps(message).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_: object) -> None:
        pass


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with ThreadingHTTPServer(("127.0.0.1", 0), Messages) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {"ANTHROPIC_BASE_URL": address, "ANTHROPIC_API_KEY": "scripted", "no_proxy": "127.0.0.1"}
        return subprocess.call(sys.argv[1:], env={**os.environ, **settings})


if __name__ == "__main__":
    sys.exit(main())
