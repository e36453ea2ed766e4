"""A stdio MCP server with two tools: echo, and fail (isError)."""

import json
import sys

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    method, params = request.get("method"), request.get("params") or {}
    if method == "initialize":
        reply = {
            "result": {
                "protocolVersion": params["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "demo", "version": "1"},
            }
        }
    elif method == "tools/list":
        reply = {"result": {"tools": [{"name": n, "description": n, "inputSchema": SCHEMA} for n in ("echo", "fail")]}}
    elif method == "tools/call":
        text = f"{params['name']}: {params.get('arguments', {}).get('text')}"
        reply = {"result": {"content": [{"type": "text", "text": text}], "isError": params["name"] == "fail"}}
    else:
        reply = {"error": {"code": -32601, "message": "method not found"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
