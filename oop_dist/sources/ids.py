"""Image ids: paths below the common root of the inputs."""

import itertools
from collections.abc import Callable, Collection, Iterable

from oop_dist.storage import urls
from oop_kernels.errors import UsageError


def extend_roots(roots: Iterable[str], folders: Iterable[str]) -> tuple[str, ...]:
    """Add roots for new inputs. They are appended, and an id comes from the first root that fits, so none changes."""
    roots = tuple(roots)
    outside: dict[str, list[str]] = {}
    for folder in sorted(folders):
        if not any(urls.is_within(folder, root) for root in roots):
            outside.setdefault(urls.origin(folder), []).append(folder)
    added = (
        urls.common_folder([*group, *(root for root in roots if urls.origin(root) == origin)])
        for origin, group in outside.items()
    )
    return (*roots, *added)


def id_of(url: str, roots: tuple[str, ...]) -> str:
    """The path below the first root that holds the file."""
    url = urls.bare(url)
    for root in roots:
        if url.startswith(f"{root}/"):
            return urls.printable(url[len(root) + 1 :])
    return urls.name(url)  # a web host's own page


def first_ids(files: Collection[str], roots: tuple[str, ...]) -> Callable[[str], str]:
    """Gives the id of each of these files in a run that has no others."""
    unusual = unusual_ids(files, roots)
    return lambda url: unusual.get(url) or id_of(url, roots)


def unusual_ids(
    files: Collection[str], roots: tuple[str, ...], known: Callable[[list[str]], dict[str, str]] | None = None
) -> dict[str, str]:
    """Ids for those of the new files whose `id_of` is taken or shared, by URL.

    Args:
        known: takes sorted ids, and returns the URL of each one that the run already has, by id.

    Raises:
        UsageError: if files would have the same id and nothing shows whether they are meant to be the same image.
    """
    if not known and len(roots) == 1 and not urls.is_web(roots[0]):
        return {}
    ids = sorted(id_of(url, roots) for url in files)
    owners = known(ids) if known else {}
    clashing = {first for first, second in itertools.pairwise(ids) if first == second} | owners.keys()
    groups: dict[str, list[str]] = {}
    for url in files if clashing else ():
        if (image_id := id_of(url, roots)) in clashing:
            groups.setdefault(image_id, []).append(url)
    longer: dict[str, str] = {}
    for image_id, group in groups.items():
        rivals = [owners[image_id], *group] if image_id in owners else group
        if len({urls.bare(url) for url in rivals}) == 1:  # Only their queries differ.
            longer |= {url: image_id + (url[len(urls.bare(url)) :] or "#") for url in group}
        elif all(map(urls.is_web, rivals)) or (len(group) == 1 and len(set(map(urls.origin, rivals))) == 1):
            longer |= {url: urls.printable(url.rpartition("://")[2].lstrip("/")) for url in group}
        else:
            raise UsageError(f"{rivals[0]} and {rivals[1]} would both have the id {image_id}; use separate outputs.")
    # A file that has moved keeps its id, so even the longer one can be taken.
    owners = known(sorted(longer.values())) if known and longer else {}
    for url, image_id in longer.items():
        alternatives = (f"{image_id}~{number}" for number in itertools.count(2))
        while known and longer[url] in owners:
            longer[url] = next(alternatives)
            owners |= known([longer[url]])
    return longer
