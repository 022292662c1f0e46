"""The user part and query of a web URL are used, but never stored or printed."""

import base64
import gzip
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pandas as pd
import pytest

from oop_workflows import status
from tests.kit import encoded, expected, found, images, photo, png, shades, tar, zipped

SECRET = "hunter2"


def listed(*urls):
    Path("urls.txt").write_text("\n".join(urls))
    return "urls.txt"


def all_that_is_stored(*folders):
    readers = {
        ".gz": lambda path: gzip.decompress(path.read_bytes()),
        ".parquet": lambda path: pd.read_parquet(path).to_csv(),
    }
    files = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    return repr([(path, path.read_bytes(), readers.get(path.suffix, str)(path)) for path in files])


@pytest.fixture
def signed(site):
    """Serves only requests that carry `site.signature`; the shade is the query's `id`."""

    def answer(path, headers):
        query = parse_qs(urlsplit(path).query)
        user = base64.b64decode(headers.get("Authorization", " ").split(" ")[1]).decode()
        if [site.signature] != query.get("any") and user != f"{site.signature}:":
            return 403
        return tar(shades(2, 50)) if ".tar" in path else png(int(query.get("id", [1])[0]))

    site.answer, site.signature = answer, SECRET
    return site


def test_secrets_are_used_but_never_kept_and_stripped_urls_never_fetched(search, oop, signed):
    host = signed.host
    urls = listed(
        f"http://{SECRET}@{host}/a.png",
        f"http://{host}/b.png?id=2&any={SECRET}",
        f"http://{host}/x.tar?download=true&any={SECRET}",
        f"http://{host}/refused.png?other={SECRET}",
    )
    said = search(urls)[1] + search(urls, "--json")[1] + oop("status", "out", f"http://{SECRET}@{host}/?{SECRET}")[1]
    assert found("out") == {"a.png": 1, "b.png": 2} | expected(2, 50, "x.tar/")
    signed.asked.clear()
    commands = [
        ["crops", "out", "-o", "made/crops", "--executor", "inline"],
        ["show", "out", "-o", "made/all.html"],
        ["export", "out", "-o", "made/tasks", "--format", "label-studio", "--partial"],
    ]
    for command in commands:
        exit_status, refusal = oop(*command)
        assert exit_status == 1 and "--input" in refusal and not signed.asked
    signed.signature = f"new-{SECRET}"
    Path(urls).write_text(Path(urls).read_text().replace(SECRET, signed.signature))
    for command in commands:
        exit_status, more = oop(*command, "--input", urls)
        assert exit_status == 0 and "4 images" in more
        said += more
    assert SECRET not in said + all_that_is_stored("out", "made")


@pytest.mark.parametrize("first_signature", [SECRET, "expired"])
def test_urls_that_differ_in_their_query_are_distinct_and_signing_again_doubles_none(search, signed, first_signature):
    def run(signature, shades):
        return search(listed(*(f"http://{signed.host}/image?id={shade}&any={signature}" for shade in shades)))

    run(first_signature, [1, 2, 3])
    signed.signature = "second"
    exit_status, said = run("second", [4, 3, 2, 1])
    assert exit_status == 0 and f"{1 if first_signature == SECRET else 4} processed" in said
    assert (sorted(found("out").values()), status("out").vanished) == ([1, 2, 3, 4], 0)


def test_another_query_in_a_later_command_is_another_image(search, signed):
    for shade in 1, 2:
        assert search(f"http://{signed.host}/a.png?id={shade}&any={SECRET}")[0] == 0
    assert sorted(found("out").values()) == [1, 2]


def test_another_query_is_another_archive_although_its_size_is_the_same(search, site):
    site.answer = lambda path, _: tar({"x.png": png(int(path[-1]))})
    for shade in 1, 2:
        assert search(f"http://{site.host}/a.tar?part={shade}")[0] == 0
    assert sorted(found("out").values()) == [1, 2]


def test_an_etag_says_nothing_about_the_image_behind_another_query(search, site):
    # Many servers make an ETag of the size and the time alone.
    site.answer, site.headers = lambda path, _: png(int(path[-1])).ljust(99, b"\0"), {"ETag": '"63-1"'}
    for shade in 1, 2:
        assert search(listed(f"http://{site.host}/a.png?id={shade}"))[0] == 0
    assert sorted(found("out").values()) == [1, 2]


@pytest.mark.parametrize("headers", [{}, {"ETag": '"1"'}])
def test_an_archive_is_found_again_under_a_new_signature(search, oop, signed, headers):
    signed.headers = headers
    search(f"http://{signed.host}/x.tar?any={SECRET}")
    signed.signature = "second"
    again = f"http://{signed.host}/x.tar?any=second"
    assert "2 images" in oop("show", "out", "-o", "all.html", "--input", again)[1]
    search(again)
    assert len(found("out")) == (2 if headers else 4)


def test_a_list_and_a_range_on_the_web_pass_their_secrets_on(search, signed):
    answer = signed.answer
    signed.answer = lambda path, headers: b"a.png" if "list.txt" in path else answer(path, headers)
    assert (
        search(f"http://{SECRET}@{signed.host}/list.txt?v=1", f"http://{signed.host}/{{0..1}}.tar?any={SECRET}")[0] == 0
    )
    assert len(found("out")) == 5


def test_a_missing_file_is_called_so_and_not_asked_for_without_its_secret(search, oop, site):
    site.answer = lambda path, headers: png(1) if "a.png" in path else 404
    assert "does not exist" in search(f"http://{site.host}/x.tar?any={SECRET}")[1]
    search(f"http://{site.host}/a.png?any={SECRET}")
    assert "no ground truth" in oop("eval", "out", "--gt", f"http://{site.host}/gt.csv?any={SECRET}")[1]
    assert all(SECRET in path for path in site.asked)


def test_tasks_that_label_studio_cannot_show_get_a_warning(search, oop, signed):
    Path("a.zip").write_bytes(zipped(shades(1)))
    for source in "a.zip", f"http://{signed.host}/a.png?any={SECRET}":
        search(source, "--overwrite")
        assert "export to a folder" in oop("export", "out", "-o", "tasks.json", "--format", "label-studio")[1]


@pytest.mark.parametrize(("url", "side"), [("http://{}/a.tif?any=" + SECRET, None), (f"http://{SECRET}@{{}}/a.tif", 2)])
def test_a_raster_is_searched_and_its_sidecars_share_its_user_part(search, signed, url, side):
    files, check = {"/a.tif": encoded(photo(), "TIFF"), "/a.tfw": b"2 0 0 -2 500 900"}, signed.answer
    signed.answer = lambda path, headers: 403 if check(path, headers) == 403 else files.get(urlsplit(path).path, 404)
    assert search(url.format(signed.host))[0] == 0
    [transform] = images("out")["transform"]
    assert (transform if transform is None else transform[0]) == side


def test_a_signed_image_is_not_taken_for_a_run(search, oop, signed):
    Path("gt.csv").write_text("image,x1,y1,x2,y2\na.png,1,1,5,5")
    url = f"http://{signed.host}/a.png?any={SECRET}"
    assert "Wrote 1 crops" in oop("crops", url, "-o", "crops", "--gt", "gt.csv", "--executor", "inline")[1]
