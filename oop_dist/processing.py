"""Running a function on each image's pixels in workers. An image that hangs or crashes fails alone."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

from oop_dist.decoding import Content, Picture, open_image
from oop_dist.errors import ImageError, OneFileError
from oop_dist.executors import budget
from oop_dist.executors.isolation import Isolated
from oop_dist.executors.jobs import Workers
from oop_dist.executors.watchdog import exit_after, time_allowed
from oop_dist.sources.items import Item
from oop_dist.sources.loading import fetch_images
from oop_dist.storage import Storage
from oop_kernels.zoom.views import ImageSource

R = TypeVar("R", covariant=True)

TIMEOUT = 60.0
_TIMEOUTS_FOR_WORK = 10
_LEAST_BATCH, _MOST_BATCH, _BATCHES = 4, 64, 32


class PictureWork(Protocol[R]):
    """What is done with an image. `extra` is whatever else the work needs to know of it, such as its labels."""

    def working_size(self, extra: Any, width: int, height: int, /) -> tuple[int, int]:
        """The least size at which an image of this full size must be decoded."""

    def __call__(self, extra: Any, picture: Picture, /) -> R: ...


class SourceWork(ABC, Generic[R]):
    """Like `PictureWork`, for work that reads an image view by view. A scene is then never in memory as a whole."""

    @abstractmethod
    def working_size(self, extra: Any, width: int, height: int, /) -> tuple[int, int]: ...

    @abstractmethod
    def __call__(self, extra: Any, source: ImageSource, /) -> R: ...


ImageWork = PictureWork[R] | SourceWork[R]


class ImageProcessor(Generic[R]):
    """Fetches, decodes and works on images, inside a task. Build one in a job's `setup`.

    Args:
        build: makes the work, once in each process. It must be picklable.
        timeout: seconds to decode 16 megapixels. The work itself gets ten times as long.
        decoding: `ignore_exif` and `bands`.
    """

    def __init__(
        self, storage: Storage, build: Callable[[], ImageWork[R]], timeout: float = TIMEOUT, **decoding: Any
    ) -> None:
        self._storage = storage
        self._isolated: Isolated[R] = Isolated(lambda: functools.partial(_process, build(), timeout, decoding))

    def __call__(self, items: Sequence[Item], extras: Sequence[Any]) -> Iterator[R | ImageError | OneFileError]:
        """Each image's result, its fault, or the reason that it cannot be read just now; in order."""
        for (item, content), extra in zip(fetch_images(self._storage, items), extras, strict=True):
            try:
                yield content if isinstance(content, Exception) else self._isolated(content, item.decoding or {}, extra)
            except (ImageError, OneFileError) as error:
                yield error


def map_images(
    workers: Workers,
    storage: Storage,
    items: Sequence[Item],
    extras: Sequence[Any],
    build: Callable[[], ImageWork[R]],
    *,
    label: str,
    **options: Any,
) -> Iterator[R | ImageError]:
    """Each image's result or fault, in order. `build` and `options` are those of `ImageProcessor`.

    Raises:
        IncompleteError: if storage will not deliver some image.
    """
    size = min(_MOST_BATCH, max(_LEAST_BATCH, len(items) // _BATCHES))
    batches = [(at, items[at : at + size], extras[at : at + size]) for at in range(0, len(items), size)]
    setup = functools.partial(ImageProcessor, build=build, **options)
    early, following = {}, 0
    finished = workers.map(_map_batch, batches, storage, setup=setup, label=label, size=lambda batch: len(batch[1]))
    for (start, *_), results in finished:
        early[start] = results
        while following in early:
            yield from early.pop(following)
            following += size


def _map_batch(processor: ImageProcessor[R], batch: tuple[int, Sequence[Item], Sequence[Any]]) -> list[R | ImageError]:
    results: list[R | ImageError] = []
    for result in processor(*batch[1:]):
        if isinstance(result, OneFileError):
            raise result
        results.append(result)
    return results


def _process(
    work: ImageWork[R],
    timeout: float,
    decoding: dict[str, Any],
    content: Content,
    recorded: Mapping[str, Any],
    extra: Any,
) -> R:
    options = {**decoding, **recorded}
    if isinstance(work, SourceWork):
        options["scene_side"] = 0
    with exit_after(timeout):
        image = open_image(content, functools.partial(work.working_size, extra), **options)
    pixels = image.size[0] * image.size[1]
    with budget.PIXELS.reserve(image.memory), contextlib.closing(image):
        with exit_after(time_allowed(timeout, pixels)):
            picture = image.decode()
        with exit_after(time_allowed(_TIMEOUTS_FOR_WORK * timeout, pixels)):
            return work(extra, picture.source) if isinstance(work, SourceWork) else work(extra, picture)
