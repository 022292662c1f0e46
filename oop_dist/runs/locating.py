"""Finding a run's images among inputs that are named again, without changing the run."""

from collections.abc import Sequence

from oop_dist.executors.jobs import Workers
from oop_dist.output import Output, State
from oop_dist.runs.hashing import FileHashes
from oop_dist.runs.plan import matching
from oop_dist.runs.plan.places import Absent, Places
from oop_dist.sources.file_kinds import Selection
from oop_dist.sources.items import MISSING, UNKNOWN, Item
from oop_dist.sources.listing import list_inputs
from oop_dist.storage import File, urls
from oop_kernels.errors import UsageError


def locate(output: Output, state: State, inputs: Sequence[urls.Location], workers: Workers) -> dict[str, File]:
    """Find the run's files and archives among `inputs`, by their stored URLs. Raises `UsageError` if none is found.

    A wrong match does no harm, since an image is checked against its checksum when it is fetched.
    """
    listing = list_inputs(inputs, output.storage, Selection(), output.url)
    places, hashes, absent = Places(listing), FileHashes(output, workers), list[Absent]()
    for url in state.manifest.archives:
        places.take(url, url)
    for shard, items in output.lists(shard for shard in state.manifest.shards.values() if not shard.archive):
        for item in items:
            places.take(item.url, item.url)
        absent += places.absent_files(shard, items)
    absent += places.absent_archives(state.manifest.archives)

    def still_absent() -> list[Absent]:
        return [one for one in absent if one.item.url not in places.found]

    _match_by_path(still_absent(), places)
    matching.match_signed_again(still_absent(), places, hashes)
    for olds, files in matching.with_same_hash(still_absent(), listing.images.values(), hashes):
        places.found.update((one.item.url, files[0]) for one in olds)
    if not places.found:
        raise UsageError(f"None of the images of {output.url} is in {urls.absolute(inputs[0])}.")
    return places.found


def _match_by_path(absent: list[Absent], places: Places) -> None:
    """Match files of one size by the shortest end of their paths that tells them from all others."""
    files = [*places.listing.images.values(), *places.listing.archives.values()]
    for depth in range(1, 1 + max((file.url.count("/") for file in files), default=0)):

        def key(file: File | Item, depth: int = depth) -> tuple[int | str, ...]:
            return file.size, *urls.bare(file.url).rsplit("/", depth)[-depth:]

        groups = matching.groups(absent, files, lambda one: key(one.item), key)
        absent, files = [], []
        for olds, news in groups:
            if len(olds) == len(news) == 1:
                places.take(olds[0].item.url, news[0].url)
            else:
                absent += olds
                files += news


def located(item: Item, places: dict[str, File]) -> Item:
    """An item with the place that `locate` found for it, if any."""
    if not (file := places.get(item.url)) or file.version == MISSING:
        return item
    size = item.size if item.place or file.version == UNKNOWN else file.size
    is_renamed = urls.name(file.url) != urls.name(item.url)
    return item._replace(url=file.url, size=size, sidecars=None if is_renamed else item.sidecars)
