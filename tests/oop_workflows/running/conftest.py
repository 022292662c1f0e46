import contextlib
import http.server
import threading
from types import SimpleNamespace

import pytest

from oop_dist.runs.method import Method
from tests import kit


@pytest.fixture
def search(oop, monkeypatch, tmp_path):
    """`oop run ... -o out` in a temporary folder, with the proposer that reports each image's shade."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Method, "build", lambda self: kit.ByShade(None))
    return lambda *words: oop("run", *words, "-o", "out", "--executor", "inline", "--shard-size", 3, "-q")


@pytest.fixture
def site():
    """A web server on loopback. `site.answer(path, headers)` gives content or a status; `site.asked` logs requests."""
    site = SimpleNamespace(asked=[], headers={}, fetched=0)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            site.asked.append(self.path)
            site.fetched += self.command == "GET"
            answer = site.answer(self.path, self.headers)
            status, content = (answer, b"") if isinstance(answer, int) else (200, answer)
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            for name, value in site.headers.items():
                self.send_header(name, value)
            self.end_headers()
            with contextlib.suppress(OSError):
                self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        site.host = f"127.0.0.1:{server.server_port}"
        yield site
        server.shutdown()
