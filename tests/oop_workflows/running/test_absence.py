"""Only a listing that ended properly completes a run or prunes it, and an archive hides nothing."""

import io
import os
import shutil
import stat
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Response

from oop_dist.storage import Storage
from oop_workflows import status
from tests.conftest import new_bucket
from tests.kit import expected, found, images, png, shades, tar, write

CUT_OFF = "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"


@pytest.mark.parametrize("second_page", ["", "<html><body>Please log in</body></html>", CUT_OFF])
def test_a_listing_on_s3_that_breaks_off_is_an_error(search, monkeypatch, second_page):
    moto, faults = create_backend_app("s3"), []

    def in_pages_of_two(environment, respond):
        if faults and "continuation-token" in environment["QUERY_STRING"]:
            return Response(faults[0])(environment, respond)
        if "list-type" in environment["QUERY_STRING"]:
            environment["QUERY_STRING"] += "&max-keys=2"
        return moto(environment, respond)

    monkeypatch.setenv("OOP_STORAGE_PATIENCE", "0.05")
    server = make_server("127.0.0.1", 0, in_pages_of_two, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    try:
        bucket = new_bucket(f"http://127.0.0.1:{server.server_port}")
        for name, content in shades(4).items():
            Storage(bucket.options).write(f"{bucket.url}/in/{name}", content)
        assert search(f"{bucket.url}/in", *bucket.flags)[0] == 0
        faults.append(second_page)
        exit_status, said = search(f"{bucket.url}/in", *bucket.flags, "--prune")
    finally:
        server.shutdown()
    assert exit_status == 1 and "Cannot list" in said
    assert (found("out"), status("out").vanished) == (expected(4), 0)


@pytest.fixture
def mounted(search):
    write(Path("in"), shades(2))
    Path("in/disk").symlink_to(write(Path("mount"), shades(2, 10) | {"a.tar": tar(shades(1, 20))}).absolute())


def test_a_dangling_link_is_named_and_keeps_the_run_incomplete(search, mounted):
    search("in")
    everything = found("out")
    Path("mount").rename("unmounted")
    Path("in/000.png").unlink()
    exit_status, said = search(write(Path("in"), shades(1, 50)), "--prune")
    assert exit_status == 1 and "in/disk leads nowhere" in said and "--exclude disk" in said
    assert found("out") == everything | expected(1, 50)
    search(write(Path("other"), shades(1)))
    assert (status("out").complete, status("out").dangling_links) == (False, [os.path.abspath("in/disk")])
    assert search("in/disk", "--prune")[0] == 2
    Path("unmounted").rename("mount")
    assert search("in")[0] == 0 and status("out").vanished == 1


@pytest.mark.parametrize("pattern", ["disk", "disk/*"])
def test_an_excluded_link_is_given_up_and_keeps_its_results(search, mounted, pattern):
    search("in")
    shutil.rmtree("mount")
    assert search("in")[0] == 1
    assert search("in", "--exclude", pattern, "--prune")[0] == 0 and len(found("out")) == 5


def test_no_estimate_is_made_while_a_link_may_hide_images(search, mounted):
    shutil.rmtree("mount")
    exit_status, said = search("in", "--sample", 1)
    assert exit_status == 2 and "in/disk leads nowhere" in said
    assert search("in", "--sample", 1, "--exclude", "disk")[0] == 0


def test_a_link_matters_only_if_it_may_lead_to_the_inputs(search, mounted):
    shutil.rmtree("mount")
    Path("in/.hidden").symlink_to("nowhere")
    assert search("in/*.png")[0] == 0
    assert search("in/**/*.png")[0] == 1 and len(status("out").dangling_links) == 1


def test_files_that_a_list_names_behind_a_dangling_link_are_not_pruned(search, mounted):
    search(write(Path("in"), {"all.txt": b"000.png\ndisk/010.png\ndisk/011.png"}) / "all.txt")
    shutil.rmtree("mount")
    exit_status, said = search(write(Path("in"), {"all.txt": b"000.png\ndisk/010.png"}) / "all.txt", "--prune")
    assert exit_status == 1 and "in/disk leads nowhere" in said
    assert search("in/all.txt", "--prune", "--exclude", "disk")[0] == 0
    assert found("out") == expected(1) | expected(2, 10, "disk/")
    assert search("in/all.txt")[0] == 1
    write(Path("mount"), shades(2, 10))
    assert search("in/all.txt")[0] == 0


LINKS = {"a.png": "b.png", "b.png": "deep/real.png", "deep/up.png": "../a.png", "notes": "deep/real.png"}
BAD_LINKS = {"loop.png": "loop.png", "outside.png": "/etc/x.png", "folder": "deep"}


def tar_with_links(links):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, target in links.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return buffer.getvalue() + tar({"deep/real.png": png(7), "deep/real.pgw": b""})


def zip_with_links(links):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, target in links.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFLNK | 0o777) << 16
            archive.writestr(entry, target)
        archive.writestr("deep/real.png", png(7))
        archive.writestr("deep/real.pgw", b"")
    return buffer.getvalue()


@pytest.mark.parametrize(("name", "pack"), [("a.tar", tar_with_links), ("a.zip", zip_with_links)])
def test_links_in_an_archive_are_followed_or_named(search, name, pack):
    search(write(Path("in"), {name: pack(LINKS | BAD_LINKS)}))
    results = dict.fromkeys(["a.png", "b.png", "deep/up.png", "deep/real.png"], 7)
    results |= dict.fromkeys(BAD_LINKS, "unsupported")
    assert found("out") == {f"{name}/{member}": result for member, result in results.items()}
    assert "link to /etc/x.png" in images("out").error[f"{name}/outside.png"]
    assert status("out").skipped == {"no ending": 1, ".pgw": 1}


def test_a_sparse_member_is_named(search):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=tarfile.PAX_FORMAT) as archive:
        entry, stored = tarfile.TarInfo("holes.png"), png(1)
        entry.size = len(stored)
        entry.pax_headers = {"GNU.sparse.size": "5000", "GNU.sparse.map": f"0,20,4000,{len(stored) - 20}"}
        archive.addfile(entry, io.BytesIO(stored))
    search(write(Path("in"), {"a.tar": buffer.getvalue() + tar(shades(2, 10))}))
    assert found("out") == {"a.tar/holes.png": "unsupported"} | expected(2, 10, "a.tar/")
    assert "sparse" in images("out").error["a.tar/holes.png"]


@pytest.mark.parametrize("header", [None, "Last-Modified", "ETag"])
def test_a_web_file_is_read_again_unless_its_headers_show_it_unchanged(search, site, header):
    for shade, stamp, processed in (10, "first", 1), (10, "first", 0), (11, "second", 1):
        site.answer = lambda path, _, shade=shade: png(shade).ljust(99, b"\0")
        site.headers, site.fetched = {header: stamp} if header else {}, 0
        said = search(f"http://{site.host}/a.png")[1]
        assert found("out") == {"a.png": shade} and ("1 processed" in said) == processed
        assert site.fetched == (processed or not header)
