"""Pairs labels with images: by path, then by file name or stem. An ambiguous match is an error."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from oop_kernels.errors import OopError
from oop_workflows.truth.names import Name, normalise, split_name, stem_of, without_extension
from oop_workflows.truth.plausibility import across_splits
from oop_workflows.truth.table import GroundTruth


class Pairing(NamedTuple):
    """Positions: `images[i]` has the labels `labels[i]`, in the order of the images."""

    images: np.ndarray
    labels: np.ndarray
    absent: np.ndarray  # Labelled images that were not found.
    unlabelled: np.ndarray


def pair(truth: GroundTruth, image_ids: Sequence[str], sources: Sequence[str] | None = None) -> Pairing:
    """Find each labelled image among `image_ids`. Their full `sources` tell apart equal names in different folders.

    Raises:
        OopError: If a label fits several images equally well, an image fits several labels, or the labels are
            all of another split than the images.
    """
    search = _Search(truth.names.tolist(), truth, image_ids, sources)
    found = search.run()
    aliased = np.flatnonzero(truth.aliases != "")
    if len(aliased):
        _follow_aliases(truth, aliased, found, image_ids, sources)
    labels = np.flatnonzero(found >= 0)
    found[labels[across_splits(truth, labels, [search.image_path(image) for image in found[labels].tolist()])]] = -1
    labels = np.flatnonzero(found >= 0)
    labels = labels[np.argsort(found[labels])]
    unlabelled = np.setdiff1d(np.arange(len(image_ids)), found[labels], assume_unique=True)
    return Pairing(found[labels], labels, np.flatnonzero(found < 0), unlabelled)


def pair_some(truth: GroundTruth, image_ids: Sequence[str], sources: Sequence[str] | None = None) -> Pairing:
    """As `pair`, but finding no image at all is an error too."""
    pairing = pair(truth, image_ids, sources)
    if not len(pairing.images):
        example = f": they name {truth.names[0]}, and one image is {image_ids[0]}" if len(truth) and image_ids else ""
        raise OopError(f"The labels name none of the images{example}. They were read as {truth.format}.")
    return pairing


def _follow_aliases(
    truth: GroundTruth, aliased: np.ndarray, found: np.ndarray, image_ids: Sequence[str], sources: Sequence[str] | None
) -> None:
    """Use the image that a label file mentions, where the file's own name finds none."""
    names, first, which = np.unique(truth.aliases[aliased], return_index=True, return_inverse=True)
    mentioned = _Search(names.tolist(), truth.select(aliased[first]), image_ids, sources).run()[which]
    taken = {image: label for label, image in enumerate(found.tolist()) if image >= 0}
    for label, image in zip(aliased.tolist(), mentioned.tolist(), strict=True):
        if image < 0 or image == found[label]:
            continue
        if found[label] >= 0 and image in taken and not truth.aliases[taken[image]]:
            continue  # A copy of that image's own label file, made to label another.
        if found[label] >= 0:
            raise OopError(
                f"{truth.files[label]} is named after {image_ids[found[label]]} but says that it labels "
                f"{image_ids[image]}; correct its name or the file name inside it."
            )
        if image in taken:
            raise _shared_image(truth, [taken[image], label], image_ids[image])
        found[label], taken[image] = image, label


def _shared_image(truth: GroundTruth, labels: Sequence[int], image_id: str) -> OopError:
    first, second = (f"{truth.names[label]} in {truth.files[label]}" for label in labels[:2])
    if first == second:
        return OopError(f"{truth.files[labels[0]]} labels two images called {truth.names[labels[0]]}; rename one.")
    return OopError(f"The image {image_id} fits two sets of labels: {first}, and {second}.")


class _Search:
    """Matches labels with images by ever less specific keys. Each key is tried only on those not yet matched."""

    def __init__(
        self, names: list[str], truth: GroundTruth, image_ids: Sequence[str], sources: Sequence[str] | None
    ) -> None:
        self.names, self.truth, self.image_ids, self.sources = names, truth, image_ids, sources
        self.found = np.full(len(names), -1, np.int64)
        self.labels, self.images = list(range(len(names))), list(range(len(image_ids)))

    def run(self) -> np.ndarray:
        """The position of each label's image, or -1."""
        names, ids = list(map(normalise, self.names)), list(map(normalise, self.image_ids))
        self._pair_by(names.__getitem__, ids.__getitem__)
        self._pair_by(names.__getitem__, lambda image: without_extension(ids[image]))
        if self.labels and self.images:
            stems = {stem_of(names[label]) for label in self.labels}
            self.images = [image for image in self.images if stem_of(ids[image]) in stems]
        if self.labels and self.images:
            self._pair_by_endings()
        return self.found

    def _pair_by_endings(self) -> None:
        """By the longest run of folders that the paths end with, down to none."""
        labels = {label: split_name(f"{self.truth.folder}/{self.names[label]}") for label in self.labels}
        images = {image: self._image_name(image) for image in self.images}
        deepest = min(max(len(name.folders) for name in names.values()) for names in (labels, images))
        for depth in range(deepest, -1, -1):
            if depth == 0:
                self._exclude_matched_folders()
            for key in (_ending_with_extension, _ending):
                self._pair_by(lambda row: key(labels[row], depth), lambda row: key(images[row], depth))  # noqa: B023

    def _exclude_matched_folders(self) -> None:
        """Once a folder of labels has matched a folder of images, keep them out of matching by file name alone."""
        tied = {}
        for label in np.flatnonzero(self.found >= 0):
            folders, image_folders = split_name(self.names[label]).folders, self._image_name(self.found[label]).folders
            if folders and folders[-1:] == image_folders[-1:]:
                tied[folders] = image_folders
        taken = set(tied.values())
        self.labels = [label for label in self.labels if split_name(self.names[label]).folders not in tied]
        if all(split_name(self.names[label]).folders for label in self.labels):
            self.images = [image for image in self.images if self._image_name(image).folders not in taken]

    def image_path(self, image: int) -> str:
        image_id, source = self.image_ids[image], self.sources[image] if self.sources else ""
        return source if source and source.endswith(image_id) else image_id

    def _image_name(self, image: int) -> Name:
        return split_name(self.image_path(image))

    def _pair_by(self, label_key: Callable[[int], Hashable], image_key: Callable[[int], Hashable]) -> None:
        if not (self.labels and self.images):
            return
        labels, rivals = _index(self.labels, label_key)
        paired: dict[int, int] = {}
        for image in self.images:
            key = image_key(image)
            if (label := labels.get(key)) is None:
                continue
            if key in rivals:
                raise _shared_image(self.truth, [label, *rivals[key]], self.image_ids[image])
            if label in paired:
                raise OopError(
                    f"{self.truth.files[label]} labels {self.names[label]}, which could be "
                    f"{self.image_ids[paired[label]]} or {self.image_ids[image]}; name it by its path."
                )
            paired[label] = image
        self.found[list(paired)] = list(paired.values())
        taken = set(paired.values())
        self.labels = [label for label in self.labels if label not in paired]
        self.images = [image for image in self.images if image not in taken]


def _index(rows: Iterable[int], key_of: Callable[[int], Hashable]) -> tuple[dict[Hashable, int], dict[Hashable, list]]:
    """The first row with each key, and any later ones."""
    first: dict[Hashable, int] = {}
    later = defaultdict(list)
    for row in rows:
        if (key := key_of(row)) is not None and first.setdefault(key, row) != row:
            later[key].append(row)
    return first, later


def _ending(name: Name, depth: int) -> tuple | None:
    return (name.folders[len(name.folders) - depth :], name.stem) if len(name.folders) >= depth else None


def _ending_with_extension(name: Name, depth: int) -> tuple | None:
    ending = _ending(name, depth)
    return (*ending, name.extension) if ending and name.extension else None
