"""Web servers as they really behave: signatures, redirects, proxies, and ranges that are ignored."""

import contextlib
import http.server
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from oop_dist.errors import NotFoundError
from oop_dist.storage import Storage, urls

CONTENT = random.Random(0).randbytes(300_000)
SIGNED = "/a%7Eb/%41%2Fc.png?Credential=key%2F2027%2Fs3&Signature=a%2Bb%3D%3d&rscd=x%3B%20y&t=12%3A00"


@pytest.fixture
def server():
    """Serves `CONTENT` at any path. `asked` logs each GET's target as it arrived."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked += [self.path] * (self.command == "GET")
            status, content = {"/moved": 302, "/absent": 404}.get(self.path, 200), CONTENT
            if status == 200 and server.obeys_ranges and (span := self.headers["Range"]):
                first, last = span.removeprefix("bytes=").split("-")
                status, content = 206, CONTENT[int(first) : int(last) + 1 if last else None]
            self.send_response(status)
            self.send_header("Location", SIGNED)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            with contextlib.suppress(OSError):
                self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.obeys_ranges, server.url = [], True, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("span", [(), (5, 50)])
@pytest.mark.parametrize(
    ("written", "sent"), [(SIGNED, SIGNED), ("/moved", SIGNED), ("/a é/100%.png", "/a%20%C3%A9/100%25.png")]
)
def test_a_url_arrives_as_it_was_written(server, written, sent, span):
    content = Storage().read(urls.absolute(server.url + written), *span)
    assert content == (CONTENT[slice(*span)] if span else CONTENT)
    assert server.asked[-1] == sent


def test_proxy_variables_are_obeyed(server, monkeypatch):
    url = f"{server.url}/a.png"
    monkeypatch.setenv("http_proxy", server.url)
    Storage().read(url)
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name)
    Storage().read(url)
    Storage().read(url, 0, 9)
    assert server.asked == ["/a.png", url, url]  # A proxy is asked for the whole URL.


@pytest.mark.parametrize("obeys_ranges", [True, False])
def test_ranges_are_right_and_a_server_that_ignores_them_is_asked_once(server, obeys_ranges):
    server.obeys_ranges, storage, url = obeys_ranges, Storage(), f"{server.url}/a.tar"
    spans = [(1, 400_000), (0, 7), (299_000, None), (9, 9), (0, 300_000), (70_000, 140_000)]
    assert [storage.read(url, *span) for span in spans] == [CONTENT[start:end] for start, end in spans]
    assert len(server.asked) == (5 if obeys_ranges else 1)
    with pytest.raises(NotFoundError):
        storage.read(f"{server.url}/absent", 0, 9)


def test_threads_may_read_more_such_files_than_are_kept(server):
    server.obeys_ranges, storage = False, Storage()
    with ThreadPoolExecutor(4) as threads:
        found = threads.map(lambda at: storage.read(f"{server.url}/{at % 6}.tar", at, at + 9), range(24))
    assert list(found) == [CONTENT[at : at + 9] for at in range(24)]
