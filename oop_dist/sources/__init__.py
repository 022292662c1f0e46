"""Finding images in folders, globs, lists and archives, and fetching their bytes."""

import logging
from collections.abc import Sequence

from oop_dist.errors import StorageError
from oop_dist.sources import archives, ids
from oop_dist.sources.file_kinds import Selection
from oop_dist.sources.items import Item
from oop_dist.sources.listing import list_inputs, no_images
from oop_dist.storage import Storage, urls


def list_images(inputs: Sequence[urls.Location], storage: Storage, selection: Selection | None = None) -> list[Item]:
    """Every image, with the id that a first run would give it. It uses no workers, so it suits small datasets."""
    selection = selection or Selection()
    listing = list_inputs(inputs, storage, selection)
    for link in listing.scope.unfollowed:
        logging.getLogger("oop_workflows").warning(f"The link {link} leads nowhere, so its images are left out.")
    id_of = ids.first_ids([*listing.images, *listing.archives], ids.extend_roots((), listing.folders))
    items = [listing.item(id_of(file.url), file) for file in sorted(listing.images.values())]
    for file in sorted(listing.archives.values()):
        index = archives.index(storage, file, id_of(file.url), selection, listing.archive_paths[file.url])
        if index.damage:
            raise StorageError(f"{file.url} is cut off or damaged ({index.damage}).")
        items += index.items
    if not items:
        raise no_images(inputs, listing)
    return items
