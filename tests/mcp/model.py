"""A scripted model on loopback, with the Chat Completions API."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


class Model(HTTPServer):
    """Makes `calls`, one in each turn. Then it answers with `conclude` of the last call's result."""

    def __init__(self, test, calls, conclude):
        super().__init__(("127.0.0.1", 0), Handler)
        self.calls = calls
        self.conclude = conclude
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.offered = []
        self.results = []
        threading.Thread(target=self.serve_forever).start()
        test.addCleanup(self.server_close)
        test.addCleanup(self.shutdown)

    def reply(self, request):
        self.offered = [tool["function"]["name"] for tool in request["tools"]]
        self.results = [text_of(message["content"]) for message in request["messages"] if message["role"] == "tool"]
        turn = len(self.results)
        if turn == len(self.calls):
            return {"content": self.conclude(self.results[-1])}, "stop"
        name, arguments = self.calls[turn]
        function = {"name": name, "arguments": json.dumps(arguments)}
        return {"tool_calls": [{"id": f"call-{turn}", "type": "function", "function": function}]}, "tool_calls"


def text_of(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message, reason = self.server.reply(request)
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
        reply = {"id": "reply", "object": "chat.completion", "created": 0, "model": "scripted", "choices": [choice]}
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """Keeps the tests' output free of request lines."""
