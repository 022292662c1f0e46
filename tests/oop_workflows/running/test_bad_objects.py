"""An object that storage will not deliver holds up nothing else, and is never recorded as failed."""

import os
from pathlib import Path

import pytest

from oop_dist.storage import Storage
from oop_dist.storage.disk import LocalBackend
from oop_dist.storage.remote import S3Backend
from oop_workflows import UnfinishedRunWarning, read_proposals, status
from tests.conftest import free_port
from tests.kit import expected, found, png, shades, tar, write


@pytest.fixture
def bucket(s3, monkeypatch):
    monkeypatch.setenv("OOP_STORAGE_PATIENCE", "0.05")
    for name, content in (shades(20) | {"a.tar": tar(shades(2, 50))}).items():
        Storage(s3.options).write(f"{s3.url}/in/{name}", content)
    return [f"{s3.url}/in", *s3.flags]


@pytest.mark.parametrize("fault", [OSError("We encountered an internal error"), PermissionError("InvalidObjectState")])
def test_bad_objects_stay_pending_by_name_and_the_rest_finish(search, bucket, monkeypatch, fault):
    read = S3Backend.read

    def fail_some(self, url, *span):
        if url.endswith(("000.png", "004.png", "a.tar")):
            raise fault
        return read(self, url, *span)

    with monkeypatch.context() as faulty:
        faulty.setattr(S3Backend, "read", fail_some)
        exit_status, said = search(*bucket)
    counts = status("out")
    assert exit_status == 1 and f"000.png ({fault})" in said and f"a.tar ({fault})" in said
    assert (counts.done, counts.failed, counts.blocked) == (18, 0, dict.fromkeys(["000.png", "004.png"], str(fault)))
    exit_status, said = search(*bucket)
    assert exit_status == 0 and "4 processed" in said
    assert found("out") == expected(20) | expected(2, 50, "a.tar/")


def test_an_outage_stops_the_run_and_blames_no_image(search, bucket, monkeypatch):
    def go_down(*_):
        monkeypatch.setattr(S3Backend, "_list", go_down)
        raise ConnectionError("No route")

    monkeypatch.setattr(S3Backend, "read", go_down)
    exit_status, said = search(*bucket, "--exclude", "a.tar")
    counts = status("out")
    assert exit_status == 1 and "No route" in said
    assert (counts.pending, counts.failed, counts.blocked) == (20, 0, {})


def test_a_refusal_or_a_dead_host_in_a_list_holds_up_only_itself(search, site):
    site.answer = lambda path, _: {"/a.png": png(1), "/b.png": 403, "/c.png": 500}.get(path, 404)
    lines = [*(f"http://{site.host}/{name}.png" for name in "abcd"), f"http://127.0.0.1:{free_port()}/e.png"]
    urls = write(Path(), {"urls.txt": "\n".join(lines).encode()}) / "urls.txt"
    assert search(urls)[0] == 1
    blocked = status("out").blocked
    assert (found("out"), blocked.keys()) == ({"a.png": 1, "d.png": "missing"}, {"b.png", "c.png", "e.png"})
    assert (blocked["b.png"], blocked["c.png"]) == ("HTTP 403", "HTTP 500")
    site.answer = lambda path, _: png(1)
    urls.write_text("\n".join(lines[:4]))
    assert (search(urls, "--prune")[0], found("out")) == (0, {f"{name}.png": 1 for name in "abcd"})


def test_the_old_result_of_a_touched_image_that_cannot_be_read_is_kept_but_not_served(search, monkeypatch):
    search(write(Path("in"), shades(3, 10)))
    os.utime("in/010.png", (1, 1))
    read = LocalBackend.read
    with monkeypatch.context() as faulty:
        faulty.setattr(LocalBackend, "read", lambda self, url, *span: read(self, url.replace("010.png", ""), *span))
        assert search("in")[0] == 1
    with pytest.warns(UnfinishedRunWarning):
        reader = read_proposals("out")
    assert {name: boxes.scores[0] for name, boxes in reader.items()} == expected(2, 11)
    assert (len(reader), reader["011.png"].scores[0], reader.get("010.png")) == (2, 11, None)
    assert "nothing processed" in search("in")[1] and found("out") == expected(3, 10)
