"""Image ids: paths below the common root of the inputs."""

from collections.abc import Iterable

from oop_dist.storage import urls
from oop_kernels.errors import UsageError


def extend_roots(roots: Iterable[str], folders: Iterable[str]) -> tuple[str, ...]:
    """Roots are only ever appended, and the first that holds a file names it, so no id ever changes."""
    roots = tuple(roots)
    outside: dict[str, list[str]] = {}
    for folder in sorted(folders):
        if not any(f"{folder}/".startswith(f"{root}/") for root in roots):
            outside.setdefault(urls.origin(folder), []).append(folder)
    added = (
        urls.common_folder([*group, *(root for root in roots if urls.origin(root) == origin)])
        for origin, group in outside.items()
    )
    return (*roots, *added)


def id_of(url: str, roots: tuple[str, ...]) -> str:
    root = next(root for root in roots if url.startswith(f"{root}/"))
    return urls.printable(url[len(root) + 1 :])


def require_distinct(sources: Iterable[str], roots: tuple[str, ...]) -> None:
    owners: dict[str, str] = {}
    for url in sources:
        if (other := owners.setdefault(image_id := id_of(url, roots), url)) != url:
            raise UsageError(f"{other} and {url} would both have the id {image_id}; use separate outputs.")
