"""As much of OpenAI's Responses API as Codex needs, with a model that runs one command."""

import http.server
import json
import re


def next_item(outputs, command, answer):
    """Has `command` run, waits for it if Codex reports that it is slow, and then says `answer`."""
    if not outputs:
        name, arguments = "exec_command", {"cmd": command, "login": False}
    elif running := re.search(r"running with session ID (\d+)", outputs[-1]):
        name, arguments = "write_stdin", {"session_id": int(running[1]), "chars": ""}
    else:
        content = [{"type": "output_text", "text": answer}]
        return {"type": "message", "role": "assistant", "content": content}
    call = {"call_id": f"call-{len(outputs)}", "name": name, "arguments": json.dumps(arguments)}
    return {"type": "function_call", **call}


def model(key, command, answer):
    class Model(http.server.BaseHTTPRequestHandler):
        """Notes each request's Authorization header."""

        protocol_version = "HTTP/1.1"

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            outputs = [item["output"] for item in request["input"] if "output" in item]
            authorization = self.headers["Authorization"]
            self.server.seen.append(authorization)
            if self.path != "/v1/responses" or authorization != f"Bearer {key}":
                self.send_error(401)
            else:
                self.stream(next_item(outputs, command, answer))

        def stream(self, item):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Connection", "close")
            self.end_headers()
            for event in (
                {"type": "response.created", "response": {"id": "response"}},
                {"type": "response.output_item.done", "item": item},
                {"type": "response.completed", "response": {"id": "response"}},
            ):
                self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

        def log_message(self, *_):
            pass

    return Model
