"""Progress on standard error: a bar on a terminal, a line now and then in a log."""

import datetime
import sys
import time
from typing import Any, Self

_LOG_EVERY = 15.0


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(datetime.timedelta(seconds=round(seconds)))


class Progress:
    def __init__(self, label: str, total: int, shown: bool = True) -> None:
        self._label, self._total, self._shown = label, total, shown
        self._done, self._grows = 0, False
        self._started = self._logged = time.monotonic()
        self._waited = 0.0  # since the last advance
        self._bar: Any = None

    def __enter__(self) -> Self:
        if self._shown and sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            columns = (
                progress.TextColumn(self._label),
                progress.BarColumn(),
                progress.TextColumn("{task.description}"),
            )
            self._bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
            self._task = self._bar.add_task(self._figures(), total=self._total)
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def extend(self, count: int) -> None:
        """Add to the total. From then on, the time left is shown as a lower bound."""
        self._total += count
        self._grows |= count > 0

    def advance(self, count: int = 1) -> None:
        is_first = count > 0 and not self._done
        self._done += count
        self._waited = 0.0
        self._show(self._figures(), is_first)

    def wait_for_workers(self, seconds: float) -> None:
        """Say that there has been no worker for this much longer. That time does not count in the rate."""
        is_first = not self._waited
        self._waited += seconds
        self._started += seconds
        self._show(f"{self._done:,}/{self._total:,}, waiting for workers ({duration(self._waited)})", is_first)

    def _show(self, text: str, at_once: bool) -> None:
        if self._bar:
            self._bar.update(self._task, completed=self._done, total=self._total, description=text)
        elif self._shown and self._done < self._total and (at_once or time.monotonic() - self._logged > _LOG_EVERY):
            self._logged = time.monotonic()
            print(f"{self._label}: {text}", file=sys.stderr, flush=True)

    def _figures(self) -> str:
        counts = f"{self._done:,}/{self._total:,}"
        if not self._done:
            return counts
        rate = self._done / (time.monotonic() - self._started)
        return f"{counts}, {rate:,.1f}/s, {'at least ' * self._grows}{duration((self._total - self._done) / rate)} left"
