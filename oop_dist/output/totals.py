"""How far a run has got, from storage alone."""

import time
from dataclasses import dataclass
from typing import Any

from oop_dist.executors.progress import duration
from oop_dist.output import Output, State
from oop_dist.storage import urls

_ARCHIVES_NAMED = 5


@dataclass(frozen=True)
class Status:
    """Counts of images: `total = done + failed + pending`.

    Attributes:
        complete: every image has a row, and no archive is damaged.
        planning: archives are still to be indexed, so `total` will grow.
        done: images with the status `ok`.
        vanished: images that an earlier run saw and the latest did not. Their results are kept.
        side_images: members of tars, like `x.seg.png` beside `x.jpg`, that were not taken for photos.
        damaged_archives: the fault of each, by URL.
        rate: images a second in the latest run that finished a shard.
        seconds_left: at that rate.
        updated: when the last shard was finished, in Unix time.
    """

    output: str
    complete: bool
    planning: bool
    total: int
    done: int
    failed: int
    failed_by_cause: dict[str, int]
    pending: int
    vanished: int
    side_images: int
    damaged_archives: dict[str, str]
    proposals: int
    shards: int
    shards_done: int
    rate: float | None
    seconds_left: float | None
    updated: float | None
    settings: dict[str, Any]

    @classmethod
    def of(cls, output: Output, state: State) -> "Status":
        receipts, causes, shards = state.receipts, state.failed_by_cause, state.manifest.shards.values()
        done, failed = sum(receipt.ok for receipt in receipts), sum(causes.values())
        pending = sum(shard.size - shard.gone for shard in state.pending)
        started = max((receipt.started for receipt in receipts), default=0.0)
        updated = max((receipt.finished for receipt in receipts), default=None)
        computed = sum(receipt.computed for receipt in receipts if receipt.started == started)
        rate = computed / (updated - started) if computed and updated and updated > started else None
        return cls(
            output=output.url,
            complete=state.complete,
            planning=not state.manifest.planned,
            total=done + failed + pending,
            done=done,
            failed=failed,
            failed_by_cause=causes,
            pending=pending,
            vanished=sum(shard.gone for shard in shards),
            side_images=sum(archive.side_images for archive in state.manifest.archives.values()),
            damaged_archives=state.damaged_archives,
            proposals=sum(receipt.proposals for receipt in receipts),
            shards=len(shards),
            shards_done=len(receipts),
            rate=rate,
            seconds_left=0.0 if state.complete else pending / rate if rate else None,
            updated=updated,
            settings=output.settings,
        )

    def __str__(self) -> str:
        word = "complete" if self.complete else "incomplete, still being planned" if self.planning else "incomplete"
        lines = [f"{self.output}: {word}", *(f"  {name:<10} {text}" for name, text in self._lines())]
        return urls.printable("\n".join(lines))

    def _lines(self) -> list[tuple[str, str]]:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in self.failed_by_cause.items())
        lines = [
            ("done", f"{self.done:,} of {self.total:,} images, {self.proposals:,} proposals"),
            ("failed", f"{self.failed:,} ({causes})" if causes else "0"),
            ("pending", f"{self.pending:,}"),
        ]
        if self.rate:
            lines.append(("rate", f"{self.rate:,.1f} images/s"))
        if self.pending and self.seconds_left and self.updated:
            since = duration(max(0, time.time() - self.updated))
            lines.append(("time left", f"{duration(self.seconds_left)}; the last shard was finished {since} ago"))
        if self.vanished:
            lines.append(("vanished", f"{self.vanished:,} no longer among the inputs; their results are kept"))
        if self.side_images:
            lines.append(("skipped", f"{self.side_images:,} side images like x.seg.png; --include chooses otherwise"))
        damaged = [f"{url} ({fault})" for url, fault in self.damaged_archives.items()]
        lines += [("damaged", line) for line in damaged[:_ARCHIVES_NAMED]]
        if damaged[_ARCHIVES_NAMED:]:
            lines.append(("damaged", f"and {len(damaged) - _ARCHIVES_NAMED:,} more; `oop status --json` lists them"))
        return lines


def unfinished(output: Output, state: State) -> str | None:
    """A sentence on what the run lacks, or None if it is complete."""
    if state.complete:
        return None
    pending = sum(shard.size for shard in state.pending)
    lack = f"{pending:,} of {pending + state.done:,} images are pending" if pending else "not all its inputs were read"
    return f"The run at {output.url} is unfinished: {lack}."
