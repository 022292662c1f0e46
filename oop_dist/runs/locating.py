"""Finding a run's images among inputs that are named again, without changing the run."""

from collections.abc import Iterator, Sequence

from oop_dist.executors.jobs import Workers
from oop_dist.output import Output, State
from oop_dist.runs.recognising import Stray
from oop_dist.runs.relocation import Relocator, archive_strays
from oop_dist.sources.file_kinds import Selection
from oop_dist.sources.items import MISSING, UNKNOWN, Item
from oop_dist.sources.listing import list_inputs
from oop_dist.storage import File, urls
from oop_kernels.errors import UsageError


def locate(output: Output, state: State, inputs: Sequence[urls.Location], workers: Workers) -> dict[str, File]:
    """Find the run's files and archives among `inputs`, by their stored URLs. Raises `UsageError` if none is found."""
    listing = list_inputs(inputs, output.storage, Selection(), output.url)
    shards = [shard for shard in state.manifest.shards.values() if not shard.archive]
    known = (item.url for _, items in output.lists(shards) for item in items)
    found = {url: file for url in known if (file := listing.images.pop(url, None))}
    found |= {url: file for url, file in listing.archives.items() if url in state.manifest.archives}

    def strays() -> Iterator[Stray]:
        for shard, items in output.lists(shards):
            yield from (Stray(item, shard) for item in items if item.url not in found)
        yield from archive_strays(state, listing)

    relocator = Relocator(output, state, listing, Selection(), workers, strays)
    relocator.match({url: file for url, file in listing.archives.items() if url not in found})
    if not (found or relocator.found):
        raise UsageError(f"None of the images of {output.url} is in {urls.absolute(inputs[0])}.")
    return found | relocator.found


def located(item: Item, places: dict[str, File]) -> Item:
    """An item with the place that `locate` found for it, if any."""
    if not (file := places.get(item.url)) or file.version == MISSING:
        return item
    return item._replace(url=file.url, size=item.size if item.place or file.version == UNKNOWN else file.size)
