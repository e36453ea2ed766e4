"""A scripted model server on loopback: Anthropic Messages, OpenAI Responses and Gemini (SSE), and Chat Completions.

`scripts` maps a name to a list of steps. The last "[script:NAME]" in the user's text picks
the script; each request that offers tools takes its next step. A step is a string (final
text), a list of (tool, input) calls, or an int (an HTTP error). For Anthropic and
Gemini, a string in the list is text before the calls; for Anthropic it is thinking if it starts with "<thinking>".
"""

import base64
import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ids = itertools.count(1)


def user_text(body):
    for message in body.get("messages") or body.get("input") or body.get("contents") or []:
        if message.get("role") == "user":
            content = message.get("content") or message.get("parts") or []
            yield from [content] if isinstance(content, str) else (b.get("text", "") for b in content)


def anthropic(step, body):
    yield {
        "type": "message_start",
        "message": {
            "id": f"msg_{next(ids):04}",
            "type": "message",
            "role": "assistant",
            "content": [],
            "model": body["model"],
            "usage": {"input_tokens": 10, "output_tokens": 1},
        },
    }
    if isinstance(step, str):
        blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": step})]
    else:
        said = [part for part in step if isinstance(part, str)]
        blocks = [
            ({"type": "thinking", "thinking": ""}, {"type": "thinking_delta", "thinking": thought})
            if (thought := text.removeprefix("<thinking>")) != text
            else ({"type": "text", "text": ""}, {"type": "text_delta", "text": text})
            for text in said
        ]
        blocks += [
            (
                {"type": "tool_use", "id": f"toolu_{next(ids):04}", "name": name, "input": {}},
                {"type": "input_json_delta", "partial_json": json.dumps(args)},
            )
            for name, args in step[len(said) :]
        ]
    for index, (start, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        if start["type"] == "thinking":
            signed = {"type": "signature_delta", "signature": base64.b64encode(bytes(range(240))).decode()}
            yield {"type": "content_block_delta", "index": index, "delta": signed}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "usage": {"output_tokens": 5},
        "delta": {"stop_reason": "end_turn" if isinstance(step, str) else "tool_use"},
    }
    yield {"type": "message_stop"}


def openai(step, body):
    response = {"id": f"resp_{next(ids):04}"}
    yield {"type": "response.created", "response": response}
    if isinstance(step, str):
        items = [
            {
                "type": "message",
                "role": "assistant",
                "id": f"msg_{next(ids):04}",
                "content": [{"type": "output_text", "text": step}],
            }
        ]
    else:
        items = []
        for name, args in step:  # "namespace.tool"; a string input means a freeform tool
            namespace, _, name = name.rpartition(".")
            item = (
                {"type": "custom_tool_call", "input": args}
                if isinstance(args, str)
                else {"type": "function_call", "arguments": json.dumps(args)}
            )
            items.append(
                {
                    **item,
                    "name": name,
                    "call_id": f"call_{next(ids):04}",
                    **({"namespace": namespace} if namespace else {}),
                }
            )
    for item in items:
        yield {"type": "response.output_item.done", "item": item}
    yield {
        "type": "response.completed",
        "response": {**response, "usage": {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}},
    }


def chat_completion(step, body):
    message = {"role": "assistant", "content": step if isinstance(step, str) else None}
    if not isinstance(step, str):
        functions = [{"name": name, "arguments": json.dumps(args)} for name, args in step]
        message["tool_calls"] = [{"id": f"call_{next(ids):04}", "type": "function", "function": f} for f in functions]
    return {
        "id": f"chatcmpl-{next(ids):04}",
        "model": body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
    }


def gemini(step, body):
    parts = [
        {"text": part} if isinstance(part, str) else {"functionCall": {"name": part[0], "args": part[1]}}
        for part in ([step] if isinstance(step, str) else step)
    ]
    yield {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15},
    }


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, status, text, kind="application/json"):
        data = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "count_tokens" in self.path or "countTokens" in self.path:
            return self.reply(200, '{"input_tokens":10,"totalTokens":10}')
        body = json.loads(raw)
        self.server.received.append({"path": self.path, "headers": dict(self.headers), "body": body})
        names = re.findall(r"\[script:([\w-]+)\]", "\n".join(user_text(body)))
        side_query = "/responses" not in self.path and not body.get("tools")
        steps = self.server.scripts.get(names[-1]) if names and not side_query else None
        step = steps.pop(0) if steps else "ok"
        if isinstance(step, int):
            return self.reply(step, '{"type":"error","error":{"type":"invalid_request_error","message":"scripted"}}')
        if "/chat/completions" in self.path:
            return self.reply(200, json.dumps(chat_completion(step, body)))
        dialect = anthropic if "/messages" in self.path else openai if "/responses" in self.path else gemini
        if ":generateContent" in self.path:
            return self.reply(200, json.dumps(next(gemini(step, body))))
        return self.reply(
            200,
            "".join(
                (f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n"
                for e in dialect(step, body)
            ),
            "text/event-stream",
        )


def serve(scripts):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.scripts, server.received = scripts, []
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
