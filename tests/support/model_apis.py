"""A scripted server on loopback for the four model APIs, whole or streamed, that keeps what it received.

A step is text, a list of (tool, input) calls, an HTTP status, or a function of the request's body that gives one.
"""

import gzip
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.machine import model


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def messages(step, body):
    events = list(model.anthropic(step, body))
    if isinstance(step, str):
        blocks = [{"type": "text", "text": step}]
    else:
        blocks = [{**events[1 + 3 * n]["content_block"], "input": given} for n, (_, given) in enumerate(step)]
    usage = {"input_tokens": 10, "output_tokens": 5}
    return {**events[0]["message"], **events[-2]["delta"], "content": blocks, "usage": usage}, events


def chat(step, body):
    about = {"id": "chat_1", "created": 1, "model": body["model"]}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    if isinstance(step, str):
        message, reason, deltas = {"content": step}, "stop", [{"content": half} for half in halves(step)]
    else:
        calls = [
            {
                "id": f"call_{next(model.ids)}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(given)},
            }
            for name, given in step
        ]
        message, reason, deltas = {"content": None, "tool_calls": calls}, "tool_calls", []
        for index, call in enumerate(calls):
            first, second = halves(call["function"]["arguments"])
            deltas.append(
                {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": first}}]}
            )
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": second}}]})
    choices = [[{"index": 0, "delta": delta}] for delta in ({"role": "assistant"}, *deltas)]
    choices.append([{"index": 0, "delta": {}, "finish_reason": reason}])
    chunk = {**about, "object": "chat.completion.chunk"}
    events = [*({**chunk, "choices": each} for each in choices), {**chunk, "choices": [], "usage": usage}, "[DONE]"]
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    return {**about, "object": "chat.completion", "choices": [choice], "usage": usage}, events


def responses(step, body):
    created, *done, completed = model.openai(step, body)
    about = {"object": "response", "created_at": 1, "model": body["model"]}
    whole = {**completed["response"], **about, "status": "completed", "output": [event["item"] for event in done]}
    texts = [{"type": "response.output_text.delta", "delta": half} for half in halves(step) if isinstance(step, str)]
    created["response"] |= {**about, "output": []}
    return whole, [created, *texts, *done, {**completed, "response": whole}]


def gemini(step, body):
    (whole,) = model.gemini(step, body)
    if not isinstance(step, str):
        return whole, [whole]
    first, second = halves(step)
    return whole, [
        {"candidates": [{"content": {"role": "model", "parts": [{"text": first}]}}]},
        *model.gemini(second, body),
    ]


def event_text(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)}\n\n"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.bodies.append(body)
        self.server.heads.append((self.path, dict(self.headers)))
        step = self.server.steps.pop(0)
        step = step(body) if callable(step) else step
        streamed = not isinstance(step, int) and (body.get("stream") or ":stream" in self.path)
        if isinstance(step, int):
            text = json.dumps({"error": {"code": step, "type": "scripted", "message": "scripted"}})
        else:
            paths = {"/messages": messages, "/chat/": chat, "/responses": responses, "/models/": gemini}
            whole, events = next(api for path, api in paths.items() if path in self.path)(step, body)
            text = "".join(map(event_text, events)) if streamed else json.dumps(whole)
        self.send_response(step if isinstance(step, int) else 200)
        self.send_header("content-type", "text/event-stream" if streamed else "application/json")
        self.send_header("content-encoding", "gzip")
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(gzip.compress(text.encode()))


@contextmanager
def model_server(steps):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.steps, server.bodies, server.heads = list(steps), [], []
        server.options = {"base_url": f"http://127.0.0.1:{server.server_port}", "api_key": "dummy-key-of-the-client"}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
