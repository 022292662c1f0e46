"""Deciding whether a command may use an output, and taking it."""

import contextlib
import secrets
from typing import Any

from oop_dist.errors import RefusedError, StorageError
from oop_dist.output import Output, manifest, writer
from oop_dist.output.paths import FORMAT, Layout, require_outside_runs
from oop_dist.storage import Storage, urls
from oop_dist.storage.backend import is_temporary
from oop_kernels.errors import OopError, UsageError
from oop_kernels.shipped_models import name_of_model

_HARMLESS = (".DS_Store", ".gitkeep", ".gitignore", ".keep")
_HASHED = ("weights", "model")


def inspect(url: str, storage: Storage, settings: dict[str, Any], overwrite: bool) -> Output | None:
    """The run to resume at `url`, if any. Refuses a folder that is not ours, and a run with other settings."""
    layout = Layout(url)
    if not overwrite and (output := Output.open_if_present(url, storage)):
        _require_same(output, settings)
        return output
    require_outside_runs(storage, urls.parent(url))
    # AWS forbids asking about the key `out` under a policy for `out/*`.
    with contextlib.suppress(RefusedError):
        if url != urls.origin(url) and storage.impatient(0.1).stat(url):
            raise UsageError(f"The output {url} is a file; name a folder.")
    others = (file for file in storage.walk(url) if not is_temporary(file.url) and urls.name(file.url) not in _HARMLESS)
    # The record is looked for last, because another run may be starting just now.
    if next(others, None) and not _holds_a_run(storage, layout):
        raise UsageError(f"{url} is not empty and is not the output of `oop run`; name a new or empty folder.")
    return None


def new_output(url: str, storage: Storage, settings: dict[str, Any]) -> Output:
    """A run that is not stored yet."""
    return Output(url, storage, settings, manifest.digest(settings), run_id=secrets.token_hex(8))


def claim(url: str, storage: Storage, settings: dict[str, Any]) -> Output:
    """Start a run, or join one with the same settings that has just been started."""
    output = new_output(url, storage, settings)
    if not writer.start(output):
        output = Output.open(url, storage)
        _require_same(output, settings)
    return output


def _holds_a_run(storage: Storage, layout: Layout) -> bool:
    """A record that cannot be read may be another program's, so it counts only beside a manifest."""
    try:
        return bool(Output.open_if_present(layout.url, storage))
    except StorageError:
        raise
    except OopError:
        return bool(storage.stat(layout.manifest(1)))


def _require_same(output: Output, asked: dict[str, Any]) -> None:
    url, recorded = output.url, output.settings
    if output.format < FORMAT or recorded.get("algorithm") != asked.get("algorithm"):
        raise UsageError(
            f"{url} was made by another release, whose algorithm gives other proposals. It can still be read, "
            "but not continued; use a new output, or --overwrite."
        )
    if recorded.get("sample") != asked.get("sample"):
        held = "a whole run" if "sample" not in recorded else "another sample" if "sample" in asked else "a sample"
        raise UsageError(f"{url} holds {held}; use a new output, or --overwrite.")
    names = [name for name in recorded | asked if recorded.get(name) != asked.get(name)]
    # Leave out differences that only follow from another one, as a preset's model does.
    implied = {"model", "trained_on"} if "preset" in names else {"trained_on"} if "model" in names else set()
    if {"weights", "model"} & set(names):
        implied.add("detector")
    differences = [
        f"{_label(name)} was {_shown(name, recorded.get(name))} and is now {_shown(name, asked.get(name))}"
        for name in names
        if name not in implied
    ]
    if differences:
        options = [_option(name, recorded.get(name)) for name in names if name != "trained_on"]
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
    return "top_k (--top-k)" if name == "top_k" else name


def _shown(name: str, value: Any) -> str:
    return "not set" if value is None else f"sha256 {value[:12]}" if name in _HASHED else str(value)
