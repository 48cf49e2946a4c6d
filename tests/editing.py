"""An editor's side of the Language Server Protocol, written apart from the library that the server uses."""

import itertools
import json
import subprocess
import sys
from pathlib import Path


class Editor:
    def __init__(self, folder):
        self.folder, self._ids = Path(folder), itertools.count(1)
        self._open, self._read = set(), 0
        self.diagnostics = {}  # the latest for each URI, with the version that they are for
        command = [sys.executable, "-m", "envdiff", "lsp"]
        self._log = (self.folder / "server.log").open("w+")
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        self.request("initialize", processId=None, rootUri=self.uri(""), capabilities={})
        self.notify("initialized")

    def uri(self, name):
        return name if ":" in name else (self.folder / name).as_uri()

    def notify(self, method, **params):
        self._send({"method": method, "params": params})

    def _send(self, message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def _receive(self):
        headers = dict(line.decode().split(": ") for line in iter(lambda: self.process.stdout.readline().strip(), b""))
        assert headers, f"the server has ended: {self.log()}"
        message = json.loads(self.process.stdout.read(int(headers["Content-Length"])))
        assert "error" not in message and message.get("method") != "window/showMessage", f"{message}\n{self.log()}"
        if message.get("method") == "textDocument/publishDiagnostics":
            self.diagnostics[message["params"]["uri"]] = message["params"]
        return message

    def request(self, method, **params):
        self._send({"id": (number := next(self._ids)), "method": method, "params": params or None})
        while (message := self._receive()).get("id") != number:
            pass
        return message.get("result")

    def type(self, text, name="main.nvn"):
        """Gives the diagnostics of this text."""
        document = {"uri": (uri := self.uri(name)), "version": next(self._ids)}
        if uri in self._open:
            self.notify("textDocument/didChange", textDocument=document, contentChanges=[{"text": text}])
        else:
            self.notify("textDocument/didOpen", textDocument=document | {"languageId": "envision", "text": text})
        self._open.add(uri)
        self.outline(name)  # which fails if the check does, where waiting would never end
        while self.diagnostics.get(uri, {}).get("version") != document["version"]:
            self._receive()
        return self.diagnostics[uri]["diagnostics"]

    def close(self, name):
        self._open.remove(self.uri(name))
        self.notify("textDocument/didClose", textDocument={"uri": self.uri(name)})

    def ask(self, feature, line, character, name="main.nvn"):
        position = {"line": line, "character": character}
        return self.request(f"textDocument/{feature}", textDocument={"uri": self.uri(name)}, position=position)

    def ask_at_mark(self, feature, text, name="main.nvn"):
        """The cursor is at the text's `‸`."""
        self.type(text.replace("‸", ""), name)
        lines = text.partition("‸")[0].split("\n")
        return self.ask(feature, len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2, name)

    def outline(self, name="main.nvn"):
        return self.request("textDocument/documentSymbol", textDocument={"uri": self.uri(name)})

    def log(self):
        """What the server has complained of since the last call."""
        text = Path(self._log.name).read_text()
        fresh, self._read = text[self._read :], len(text)
        return fresh

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        with self.process, self._log:
            try:
                if kind is None:
                    self.request("shutdown")
                    self._send({"method": "exit"})
                    self.process.stdin.close()
                    status, log = self.process.wait(20), self.log()
                    assert status == 0 and not log, log
            finally:
                self.process.kill()
