"""The counts that `oop run` and `oop status` report, from the manifest and the shards' commit records.

Each shard's own counts are made in `shard_files.py`, and summed by `State` in `commits.py`.
"""

import time
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from oop_dist.executors.progress import duration
from oop_dist.output import Output, Shard, State, heartbeat
from oop_dist.output.commits import IN_PARTS, CommitRecord
from oop_dist.output.manifest import NOT_INDEXED
from oop_dist.sources.absence import Absence
from oop_dist.storage import urls

MOST_NAMED = 1000
_SHOWN, _KINDS_SHOWN = 5, 12


@dataclass(frozen=True)
class Status:
    """Counts of images: `total = done + failed + pending`.

    Attributes:
        complete: every image has a row, and every input was read to its end. A sample never is.
        sample: how many images `--sample` asked for; None for a whole run.
        running: some `oop run` is working on the output. On another machine, a dead one shows within a minute.
        workers: how many workers those have.
        planning: archives are still to be indexed, so `total` will grow.
        archives, archives_indexed: the tars, zips and Parquet files among the inputs, and those that were indexed.
        done: images with the status `ok`.
        zoomed: those of them that automatic zoom searched closer, beyond its one probe.
        failed: images with the status `failed`.
        failed_by_cause: their numbers, by the part of `error` before its first colon.
        pending_by_cause: the numbers of pending images by cause, without those that only await their turn.
        blocked: why each image that storage would not deliver is pending, by id; at most 1,000 of them.
        vanished: images that were absent when their input was last listed. Their results are kept.
        side_images: members of tars, like `x.seg.png` beside `x.jpg`, that were not taken for photos.
        skipped: files that are no images, by ending. A `Status` knows only those inside archives.
        unread_pages: pages after the first, in files that have several.
        columns: how many Parquet files had their images in each column.
        damaged_archives: the fault of each, by URL.
        unread_archives: why each has not been indexed, by URL.
        dangling_links: links in the inputs that lead nowhere, and may hide images; at most 1,000 of them.
        rate: images a second in the latest run that finished a shard, without the time that it waited for workers.
        seconds_left: at that rate; None if nothing is running.
        updated: when the last shard was finished, in Unix time.
    """

    output: str
    complete: bool
    sample: int | None
    running: bool
    workers: int
    planning: bool
    archives: int
    archives_indexed: int
    total: int
    done: int
    zoomed: int
    failed: int
    failed_by_cause: dict[str, int]
    pending: int
    pending_by_cause: dict[str, int]
    blocked: dict[str, str]
    vanished: int
    side_images: int
    skipped: dict[str, int]
    unread_pages: int
    columns: dict[str, int]
    damaged_archives: dict[str, str]
    unread_archives: dict[str, str]
    dangling_links: list[str]
    proposals: int
    shards: int
    shards_done: int
    rate: float | None
    seconds_left: float | None
    updated: float | None
    settings: dict[str, Any]

    @classmethod
    def of(cls, output: Output, state: State) -> "Status":
        records, shards, archives = state.records, state.manifest.shards.values(), state.manifest.archives.values()
        pending, (pending_by_cause, blocked) = state.total - state.done_or_failed, _why_pending(state)
        rate = _rate(records)
        drivers = heartbeat.live_drivers(output.storage, output.layout, state.files)
        return cls(
            output=output.url,
            complete=not unfinished(output, state),
            sample=output.settings.get("sample", {}).get("images"),
            running=bool(drivers),
            workers=sum(driver.workers for driver in drivers),
            planning=not state.manifest.planned,
            archives=len(archives),
            archives_indexed=sum(not archive.unread for archive in archives),
            total=state.total,
            done=state.done_or_failed - state.failed,
            zoomed=sum(record.zoomed for record in records) if output.settings.get("zoom") else 0,
            failed=state.failed,
            failed_by_cause=state.failed_by_cause,
            pending=pending,
            pending_by_cause=pending_by_cause,
            blocked=blocked,
            vanished=sum(shard.gone for shard in shards),
            side_images=sum(archive.side_images for archive in archives),
            skipped=dict(sum((Counter(archive.skipped) for archive in archives), Counter()).most_common()),
            unread_pages=sum(record.unread_pages for record in records),
            columns=dict(Counter(archive.column for archive in archives if archive.column)),
            damaged_archives=state.damaged_archives,
            unread_archives=state.unread_archives,
            dangling_links=list(state.manifest.dangling[:MOST_NAMED]),
            proposals=sum(record.proposals for record in records),
            shards=len(shards),
            shards_done=len(shards) - len(state.pending),
            rate=rate,
            seconds_left=0.0 if state.complete else pending / rate if rate and drivers else None,
            updated=max((record.finished for record in records), default=None),
            settings=output.settings,
        )

    def __str__(self) -> str:
        word = "only a sample" if self.sample else "complete" if self.complete else "incomplete"
        if self.running:
            word += ", being planned" if self.planning else ", running"
        elif self.pending if self.sample else not self.complete:
            word += ", not running"
        lines = [f"{self.output}: {word}", *(f"  {name:<10} {text}" for name, text in self._lines())]
        return "\n".join(map(_escaped, lines))

    def _lines(self) -> list[tuple[str, str]]:
        lines = [
            ("done", f"{self.done:,} of {self.total:,} images, {self.proposals:,} proposals"),
            *([("zoomed", f"{self.zoomed:,} images, for their small objects")] if self.zoomed else []),
            ("failed", _with_kinds(self.failed, self.failed_by_cause)),
            ("pending", _with_kinds(self.pending, self.pending_by_cause)),
            *first_few("blocked", [f"{image_id} ({cause})" for image_id, cause in self.blocked.items()]),
        ]
        if self.archives_indexed < self.archives:
            lines.append(("indexed", f"{self.archives_indexed:,} of {self.archives:,} archives"))
        if self.running:
            lines.append(("workers", f"{self.workers:,}"))
        if self.rate:
            lines.append(("rate", f"{self.rate:,.1f} images/s"))
        if self.pending and self.seconds_left and self.updated:
            since = duration(max(0, time.time() - self.updated))
            lines.append(("time left", f"{duration(self.seconds_left)}; the last shard was finished {since} ago"))
        if self.vanished:
            lines.append(("vanished", f"{self.vanished:,} no longer in their inputs; kept until --prune drops them"))
        lines += [("column", f"{name}, in {count:,} of the Parquet files") for name, count in self.columns.items()]
        if self.skipped:
            lines.append(("skipped", f"{_with_kinds(sum(self.skipped.values()), self.skipped)}, not read as images"))
        if self.side_images:
            lines.append(("skipped", f"{self.side_images:,} side images like x.seg.png; --include chooses otherwise"))
        if self.unread_pages:
            lines.append(("skipped", f"{self.unread_pages:,} further pages; only a file's first is searched"))
        for label, archives in ("damaged", self.damaged_archives), ("unread", self.unread_archives):
            lines += first_few(label, [f"{url} ({fault})" for url, fault in archives.items() if fault != NOT_INDEXED])
        return lines + first_few("dangling", self.dangling_links)


def failed_shares(output: Output, state: State, unnamed: Mapping[int, Set[str]]) -> list[tuple[int, int]]:
    """The failed and all images, which `--max-failed` compares: in the command's inputs, and among the newest.

    The newest are those of the latest batch, the shards that were added to the plan together. Images that are gone,
    or were dropped by `--include` or `--exclude`, count in neither.

    Args:
        unnamed: has the number of each shard that holds any of the command's images. Its value is the ids of the
            shard's other images: those that are outside the command's inputs and not gone.
    """
    failed, images = Counter[int](), Counter[int]()
    for number, others in unnamed.items():
        if not (shard := state.manifest.shards.get(number)):
            continue
        count, record = shard.present - len(others), state.record(shard)
        if count <= 0:
            continue
        images[batch := state.manifest.batches[number]] += count
        if record and record.failed and count == shard.size:
            failed[batch] += sum(record.failed.values())
        elif record and record.failed:
            present = {item.image_id for item in output.items(shard) if not (item.gone or item.excluded)}
            failed[batch] += len(failed_ids(output, shard) & present - others)
    newest = max(images, default=0)
    return [(failed.total(), images.total()), (failed[newest], images[newest])]


def failed_ids(output: Output, shard: Shard) -> set[str]:
    rows = output.images(shard).select(["image_id", "status"]).to_pylist()
    return {row["image_id"] for row in rows if row["status"] == "failed"}


def unfinished(output: Output, state: State) -> str | None:
    """A sentence on what the run lacks, or None if it is complete."""
    if state.complete:
        is_sample = "sample" in output.settings
        return f"The run at {output.url} is only a sample of {state.total:,} images." if is_sample else None
    pending = state.total - state.done_or_failed
    lack = f"{pending:,} of {state.total:,} images are pending" if pending else "not all its inputs were read"
    return f"The run at {output.url} is unfinished: {lack}."


def first_few(label: str, names: Sequence[str]) -> list[tuple[str, str]]:
    """Lines of a summary for the first few names."""
    more = ["and more; --json lists them"] if len(names) > _SHOWN else []
    return [(label, name) for name in (*names[:_SHOWN], *more)]


def is_blocking(cause: str) -> bool:
    """Whether an image that is pending for this cause was asked for, and storage would not deliver it."""
    return cause not in (IN_PARTS, *Absence)


def _rate(records: list[CommitRecord]) -> float | None:
    if not records:
        return None
    started = max(record.started for record in records)
    latest = [record for record in records if record.started == started]
    last = max(latest, key=lambda record: record.finished)
    computed, seconds = sum(record.computed for record in latest), last.finished - started - last.waited
    return computed / seconds if computed and seconds > 0 else None


def _why_pending(state: State) -> tuple[dict[str, int], dict[str, str]]:
    """`Status.pending_by_cause` and `Status.blocked`."""
    counts, blocked = Counter[str](), dict[str, str]()
    for shard in state.pending:
        if not (record := state.record(shard)):
            counts[Absence.GONE.value] += 0 if shard.number in state.commits else shard.gone
        elif record.pending is None:  # Format 1 gave no row to an image that was gone, and did not name it.
            counts[Absence.GONE.value] += min(shard.gone, shard.size - record.rows)
        else:
            for cause, ids in record.pending.items():
                counts[cause] += len(ids)
                if is_blocking(cause):
                    blocked |= dict.fromkeys(ids[: MOST_NAMED - len(blocked)], cause)
    return dict((+counts).most_common()), blocked


def _with_kinds(total: int, kinds: dict[str, int]) -> str:
    """A total with its breakdown, such as "3 (2 corrupt, 1 empty)"."""
    shown = [f"{count:,} {kind}" for kind, count in kinds.items()]
    shown[_KINDS_SHOWN:] = ["…"] if shown[_KINDS_SHOWN:] else []
    return f"{total:,} ({', '.join(shown)})" if kinds else f"{total:,}"


def _escaped(line: str) -> str:
    """Escape control characters, so that a file's name cannot send commands to the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in urls.printable(line))
