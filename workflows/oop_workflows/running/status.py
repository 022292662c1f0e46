"""`status`: how far a run has got, from storage alone."""

from collections.abc import Mapping
from typing import Any

from oop_dist.output import Output
from oop_dist.output.totals import Status
from oop_dist.storage import Storage, urls


def status(output: urls.Location, *, storage_options: Mapping[str, Any] | None = None) -> Status:
    """Count the images of the run at `output`, whether it is going on, interrupted or finished.

    Raises:
        UsageError: if `output` holds no run.
        OopError: if the storage cannot be read.
    """
    opened = Output.open(output, Storage(storage_options))
    return Status.of(opened, opened.state())
