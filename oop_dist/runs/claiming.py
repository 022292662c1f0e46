"""Taking an output for a run. There is no lock, so a dead run blocks nobody."""

import contextlib
import secrets
from collections.abc import Callable
from typing import Any

from oop_dist.errors import RefusedError
from oop_dist.output import Output, manifest
from oop_dist.output.paths import Layout, require_outside_runs
from oop_dist.storage import Storage, urls
from oop_dist.storage.backend import is_temporary
from oop_kernels.errors import UsageError
from oop_kernels.settings import USUAL_TOP_K
from oop_kernels.shipped_models import name_of_model

_HARMLESS = (".DS_Store", ".gitkeep", ".gitignore", ".keep")
_HASHED = ("weights", "model")


def inspect(url: str, storage: Storage, settings: dict[str, Any], overwrite: bool) -> Output | None:
    """The run to resume at `url`, if any. Refuses a folder that is not ours, and a run with other settings."""
    layout = Layout(url)
    if not overwrite and (output := Output.open_if_present(url, storage)):
        _require_same(output.settings, settings, url)
        return output
    require_outside_runs(storage, urls.parent(url))
    # AWS forbids asking about the key `out` under a policy for `out/*`.
    with contextlib.suppress(RefusedError):
        if url != urls.origin(url) and storage.impatient(0.1).stat(url):
            raise UsageError(f"The output {url} is a file; name a folder.")
    others = (file for file in storage.walk(url) if not is_temporary(file.url) and urls.name(file.url) not in _HARMLESS)
    # The record is looked for last, because another run may be starting just now.
    if next(others, None) and not storage.stat(layout.record):
        raise UsageError(f"{url} is not empty and is not the output of `oop run`; name a new or empty folder.")
    return None


def new_output(url: str, storage: Storage, settings: dict[str, Any]) -> Output:
    """A run that is not stored yet."""
    return Output(url, storage, settings, manifest.digest(settings), run_id=secrets.token_hex(8))


def claim(url: str, storage: Storage, settings: dict[str, Any]) -> Output:
    """Start a run, or join one with the same settings that has just been started."""
    output = new_output(url, storage, settings)
    if not storage.create(output.layout.record, output.record):
        output = Output.open(url, storage)
        _require_same(output.settings, settings, url)
    return output


def replace(output: Output, keep: set[str]) -> None:
    """Put a new run in the place of the stored one. `keep` names the new run's files."""
    _erase(output.storage, output.layout, lambda url: url in keep or url.startswith(output.layout.heartbeats))
    output.storage.write(output.layout.record, output.record)


def abandon(url: str, storage: Storage) -> None:
    """Remove a run that has no images, so that the folder is as it was."""
    _erase(storage, layout := Layout(url), lambda url: False)
    storage.remove_all([layout.record], layout.url)


def _erase(storage: Storage, layout: Layout, is_kept: Callable[[str], bool]) -> None:
    """Remove our own files but the record, in an order that leaves a run that can be resumed if this is interrupted."""
    ours = [file.url for file in storage.walk(layout.url) if layout.is_ours(file.url) and not is_kept(file.url)]
    manifests = sorted((file for file in ours if urls.parent(file) == urls.parent(layout.manifest(0))), reverse=True)
    storage.remove_all(
        (file for file in ours if layout.shard_of(file) is not None or file == layout.snapshot), layout.url
    )
    for file in manifests:
        storage.remove(file)
    storage.remove_all((file for file in ours if layout.shard_of(file) is None and file != layout.record), layout.url)


def _require_same(recorded: dict[str, Any], asked: dict[str, Any], url: str) -> None:
    if recorded.get("algorithm") == 1:  # Algorithm 2 only added zoom.
        recorded = recorded | {"algorithm": 2, "zoom": False}
    names = [name for name in recorded | asked if recorded.get(name) != asked.get(name)]
    # Leave out differences that only follow from another one, as a preset's model does.
    implied = {"model", "trained_on"} if "preset" in names else {"trained_on"} if "model" in names else set()
    differences = [
        f"{_label(name)} was {_shown(name, recorded.get(name))} and is now {_shown(name, asked.get(name))}"
        for name in names
        if name not in implied
    ]
    if differences:
        options = [_option(name, recorded.get(name)) for name in names if name != "trained_on"]
        if "zoom" in names and "top_k" in names and (recorded["top_k"], asked["top_k"]) == (USUAL_TOP_K, None):
            options.remove(f"--top-k {USUAL_TOP_K}")  # It is the default without zoom.
        go_on = f"to go on with it, give {' '.join(filter(None, options))}; else " if all(options) else ""
        raise UsageError(
            f"{url} was made with other settings ({'; '.join(differences)}); {go_on}use a new output, or --overwrite."
        )


def _option(name: str, value: Any) -> str | None:
    """The option that gives a setting its recorded value, if there is one."""
    if name == "model":
        return (shipped := name_of_model(value)) and f"--model {shipped}"
    if name == "zoom" and not value:
        return "--no-zoom"
    return f"--{name.replace('_', '-')} {value}" if name in ("preset", "top_k", "tile", "scale") and value else None


def _label(name: str) -> str:
    return {"algorithm": "the algorithm version", "top_k": "top_k (--top-k)"}.get(name, name)


def _shown(name: str, value: Any) -> str:
    return "not set" if value is None else f"sha256 {value[:12]}" if name in _HASHED else str(value)
