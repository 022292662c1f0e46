import functools
import os
import pickle

import pytest

from oop_dist.errors import NotFoundError, StorageError
from oop_dist.storage import Storage, urls
from oop_dist.storage.remote import S3Backend
from oop_kernels.errors import UsageError
from tests.conftest import free_port
from tests.kit import found, png, run, write


@pytest.fixture(params=["local", "s3", "memory"])
def place(request, tmp_path):
    if request.param == "s3":
        bucket = request.getfixturevalue("s3")
        return Storage(bucket.options), bucket.url
    return Storage(), str(tmp_path) if request.param == "local" else f"memory://{tmp_path.name}"


def test_names_are_literal_and_nothing_is_cached(place):
    storage, root = place
    odd, plain = f"{root}/d/[ab]*?.bin", f"{root}/d/a12.bin"
    assert not storage.stat(odd) and not list(storage.walk(f"{root}/d")) and not storage.is_folder(f"{root}/d")
    versions = {url: storage.write(url, content) for url, content in [(odd, b"0123456789"), (plain, b"x")]}
    assert {file.url: file.version for file in storage.walk(root)} == versions
    assert (storage.read(odd, 2, 5), storage.open(odd, block=4).read()) == (b"234", b"0123456789")
    assert storage.is_folder(f"{root}/d") and not storage.stat(f"{root}/d")
    storage.remove(odd)
    storage.remove(odd)
    assert storage.read(plain) == b"x"
    with pytest.raises(NotFoundError):
        storage.read(odd)


def test_create_is_exclusive(place):
    storage, root = place
    assert [storage.create(f"{root}/a", content) for content in (b"1", b"2", b"1")] == [True, False, True]
    assert storage.read(f"{root}/a") == b"1"


def test_create_on_s3_does_not_rely_on_looking_first(s3, monkeypatch):
    storage, looks, stat = Storage(s3.options), [], S3Backend.stat
    storage.write(f"{s3.url}/a", b"1")
    monkeypatch.setattr(S3Backend, "stat", lambda *arguments: stat(*arguments) if looks else looks.append(1))
    assert not storage.create(f"{s3.url}/a", b"2")
    assert storage.read(f"{s3.url}/a") == b"1"


def test_publish(place, tmp_path):
    storage, root = place
    storage.publish(f"{root}/new/b", write(tmp_path, {"a": b"content"}) / "a")
    assert storage.read(f"{root}/new/b") == b"content"


def test_s3_listing_follows_its_pages(s3, monkeypatch):
    monkeypatch.setattr(S3Backend, "_list", functools.partialmethod(S3Backend._list, MaxKeys=2))
    storage, names = Storage(s3.options), [f"{s3.url}/d/{number}" for number in range(5)]
    for url in [*names, f"{s3.url}/d2/other"]:
        storage.write(url, b"")
    assert [file.url for file in storage.walk(f"{s3.url}/d")] == names


def test_full_disk_leaves_the_old_file_and_no_temporary(tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError(28, "No space left on device")

    write(tmp_path, {"a": b"old"})
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(StorageError, match="No space left"):
        Storage().write(f"{tmp_path}/a", b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"old"}


def test_outage_is_never_taken_for_a_missing_file():
    endpoint = f"http://127.0.0.1:{free_port()}"
    storage = Storage({"s3": {"endpoint_url": endpoint}}, patience=0.1)
    for call, url in [(storage.read, "s3://b/a"), (storage.stat, "s3://b/a"), (storage.stat, f"{endpoint}/a.png")]:
        with pytest.raises(StorageError) as caught:
            call(url)
        assert not isinstance(caught.value, NotFoundError)


def test_secrets_stay_out_of_messages(s3, monkeypatch):
    def refuse(*_):
        raise PermissionError(f"Bad signature for {s3.options['key']}/{s3.options['secret']}")

    monkeypatch.setattr(S3Backend, "read", refuse)
    with pytest.raises(StorageError, match=r"Bad signature for \*\*\*/\*\*\*") as caught:
        Storage(s3.options).read(f"{s3.url}/a")
    assert caught.value.__suppress_context__
    with pytest.raises(UsageError) as refused:
        urls.absolute("ftp://me:hunter2@127.0.0.1/a")
    assert "hunter2" not in str(refused.value)


def test_the_drivers_environment_reaches_workers(s3, monkeypatch):
    with monkeypatch.context() as driver:
        driver.setenv("AWS_ENDPOINT_URL", s3.options["endpoint_url"])
        (storage := Storage({"skip_instance_cache": True})).write(f"{s3.url}/a", b"1")
        sent = pickle.dumps(storage)
    assert pickle.loads(sent).read(f"{s3.url}/a") == b"1"


def test_password_with_a_slash_is_refused_unsaid_but_a_port_is_no_password():
    with pytest.raises(UsageError, match="--storage-option") as refusal:
        urls.absolute("s3://key:hun/ter2@bucket/photos")
    assert "ter2" not in str(refusal.value)
    for url in ("http://127.0.0.1:8000/icon@2x.png", "http://[::1]:8000/icon@2x.png", "s3://bucket/12:30/a@2x.png"):
        assert urls.absolute(url) == url


def test_a_user_part_is_kept_where_it_is_the_address():
    for url in ("abfs://container@account.invalid/photos", "sftp://me@127.0.0.1/photos"):
        assert urls.absolute(url) == url


def test_an_empty_key_does_not_hide_the_folder_of_its_name(s3, tmp_path):
    storage = Storage(s3.options)
    for name, content in {"photos": b"", "photos/a.png": png(1)}.items():
        storage.write(f"{s3.url}/{name}", content)
    run(f"{s3.url}/photos", tmp_path / "out", storage=storage)
    assert found(tmp_path / "out") == {"a.png": 1}


def test_credentials_that_appear_later_are_found(s3, monkeypatch):
    Storage(s3.options).write(f"{s3.url}/a", b"1")
    storage = Storage({"endpoint_url": s3.options["endpoint_url"]}, patience=0)
    with monkeypatch.context() as early:
        early.delenv("AWS_ACCESS_KEY_ID")
        early.delenv("AWS_SECRET_ACCESS_KEY")
        with pytest.raises(StorageError, match="credentials"):
            storage.read(f"{s3.url}/a")
    assert storage.read(f"{s3.url}/a") == b"1"
