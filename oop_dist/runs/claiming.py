"""Taking an output for a run. There is no lock, so a dead run blocks nobody."""

import contextlib
import json
import os
import secrets
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from oop_dist.output import Output, manifest
from oop_dist.output.paths import FORMAT, Layout, require_outside_runs
from oop_dist.storage import Storage, urls
from oop_dist.storage.backend import is_temporary
from oop_kernels.errors import UsageError

_HARMLESS = (".DS_Store", ".gitkeep", ".gitignore", ".keep")
_HASHED = ("weights", "model")


def inspect(url: str, storage: Storage, settings: dict[str, Any], overwrite: bool) -> Output | None:
    """The run that is there to be resumed, if any. Refuses a folder that is not ours, and other settings."""
    layout = Layout(url)
    if not overwrite and (output := Output.open_if_present(url, storage)):
        _require_same(output.settings, settings, url)
        return output
    require_outside_runs(storage, urls.parent(url))
    if url != urls.origin(url) and storage.stat(url):
        raise UsageError(f"The output {url} is a file; name a folder.")
    others = (file for file in storage.walk(url) if not is_temporary(file.url) and urls.name(file.url) not in _HARMLESS)
    # The record is looked for last, because another run may be starting just now.
    if next(others, None) and not storage.stat(layout.record):
        raise UsageError(f"{url} is not empty and is not the output of `oop run`; name a new or empty folder.")
    return None


def claim(url: str, storage: Storage, settings: dict[str, Any]) -> Output:
    fingerprint, run_id = manifest.digest(settings), secrets.token_hex(8)
    record = {"format": FORMAT, "fingerprint": fingerprint, "settings": settings, "run_id": run_id}
    if storage.create(Layout(url).record, json.dumps(record, indent=2).encode()):
        return Output(url, storage, settings, fingerprint, run_id)
    output = Output.open(url, storage)
    _require_same(output.settings, settings, url)
    return output


def erase(url: str, storage: Storage) -> None:
    """Remove our own files, in an order that leaves a run that can be resumed if this is interrupted."""
    layout = Layout(url)
    ours = [file.url for file in storage.walk(url) if layout.is_ours(file.url)]
    manifests = sorted((file for file in ours if urls.parent(file) == urls.parent(layout.manifest(0))), reverse=True)
    remove(storage, layout, (file for file in ours if layout.shard_of(file) is not None))
    for file in manifests:
        storage.remove(file)
    remove(storage, layout, (file for file in ours if layout.shard_of(file) is None and file != layout.record))
    if layout.record in ours:
        remove(storage, layout, [layout.record])


def remove(storage: Storage, layout: Layout, files: Iterable[str]) -> None:
    """Remove files, and the local folders that this leaves empty."""
    files = list(files)
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(storage.remove, files))
    for folder in filter(urls.is_local, set(map(urls.parent, files))):
        with contextlib.suppress(OSError):
            while folder != layout.url:
                os.rmdir(folder)
                folder = urls.parent(folder)


def _require_same(recorded: dict[str, Any], asked: dict[str, Any], url: str) -> None:
    names = [name for name in recorded | asked if recorded.get(name) != asked.get(name)]
    # What follows from another difference would only hide it.
    implied = {"model", "trained_on"} if "preset" in names else {"trained_on"} if "model" in names else set()
    differences = [
        f"{_label(name)} was {_shown(name, recorded.get(name))} and is now {_shown(name, asked.get(name))}"
        for name in names
        if name not in implied
    ]
    if differences:
        raise UsageError(
            f"{url} was made with other settings ({'; '.join(differences)}); use a new output, or --overwrite."
        )


def _label(name: str) -> str:
    return {"algorithm": "the algorithm version", "top_k": "top_k (--top-k)"}.get(name, name)


def _shown(name: str, value: Any) -> str:
    return "not set" if value is None else f"sha256 {value[:12]}" if name in _HASHED else str(value)
