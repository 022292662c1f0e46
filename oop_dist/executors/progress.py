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
        is_first = count and not self._done
        self._done += count
        if self._bar:
            self._bar.update(self._task, completed=self._done, total=self._total, description=self._figures())
        elif self._shown and self._done < self._total and (is_first or time.monotonic() - self._logged > _LOG_EVERY):
            self._logged = time.monotonic()
            print(f"{self._label}: {self._figures()}", file=sys.stderr, flush=True)

    def _figures(self) -> str:
        counts = f"{self._done:,}/{self._total:,}"
        if not self._done:
            return counts
        rate = self._done / (time.monotonic() - self._started)
        return f"{counts}, {rate:,.1f}/s, {'at least ' * self._grows}{duration((self._total - self._done) / rate)} left"
