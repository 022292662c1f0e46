"""COCO results, and whole COCO data sets. COCO has no tilted box, so an oriented one is a polygon and its hull."""

import itertools
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from oop_kernels import geometry
from oop_workflows.exporting.entries import Entries, Entry, Options
from oop_workflows.exporting.lines import Part, as_json, joined, lines, picker, write_json_list


def write_results(file: BinaryIO, entries: Entries, options: Options) -> None:
    texts = []
    for name, number in zip(options.classes, _category_ids(entries), strict=True):
        texts.append(as_json(number) + f',"category_name":{as_json(name)}' * options.has_classes)
    categories = picker(texts)

    def results() -> Iterator[bytes]:
        for entry in entries:
            start = f',\n{{"image_id":{as_json(entry.dataset_id)},"category_id":'
            yield from lines(start, categories(entry.classes), ",", *_box_fields(entry, options), "}")

    write_json_list(file, results())
    file.write(b"\n")


def write_dataset(file: BinaryIO, entries: Entries, options: Options) -> None:
    """Images keep the numbers that a COCO data set gave them; otherwise they are numbered from 1."""
    keeps_ids = all(isinstance(entry.dataset_id, int) for entry in entries.without_proposals())

    def images() -> Iterator[bytes]:
        for number, entry in enumerate(entries.without_proposals(), 1):
            image = {"id": entry.dataset_id if keeps_ids else number, "file_name": options.file_of(entry)}
            yield f",\n{as_json(image | {'width': entry.size[0], 'height': entry.size[1]})}".encode()

    def annotations() -> Iterator[bytes]:
        count = 0
        for number, entry in enumerate(entries, 1):
            ids = count + 1 + np.arange(len(entry.ranks))
            count += len(ids)
            areas = entry.rectangles(bool(options.oriented))[:, 2:4].prod(axis=1).round(3)
            common = f',"image_id":{entry.dataset_id if keeps_ids else number},"iscrowd":0,"category_id":'
            fields: list[Part] = [common, entry.classes + 1, ',"area":', areas, ",", *_box_fields(entry, options)]
            yield from lines(',\n{"id":', ids, *fields, "}")

    categories = as_json([{"id": at, "name": name, "supercategory": ""} for at, name in enumerate(options.classes, 1)])
    info = as_json({"description": "Oriented Object Proposals"})
    file.write(f'{{"info":{info},"licenses":[],"categories":{categories},\n"images":'.encode())
    write_json_list(file, images())
    file.write(b',\n"annotations":')
    write_json_list(file, annotations())
    file.write(b"}\n")


def _category_ids(entries: Entries) -> list[int | str]:
    """The data set's id of each class. COCO's evaluator ignores any other, so a lone class borrows one if it must."""
    known = entries.dataset.categories if entries.dataset else {}
    if entries.classes == [entries.common_class] and entries.common_class not in known:
        return [1 if 1 in known.values() else next(iter(known.values()), 1)]
    unused = itertools.count(max((number for number in known.values() if isinstance(number, int)), default=0) + 1)
    return [known[name] if name in known else next(unused) for name in entries.classes]


def _box_fields(entry: Entry, options: Options) -> list[Part]:
    found = entry.proposals
    x1, y1, x2, y2 = (geometry.hull(found.boxes) if options.oriented else found.upright).T
    fields = ['"bbox":[', *joined(",", [x1, y1, x2 - x1, y2 - y1])]
    if options.oriented:
        fields += ['],"segmentation":[[', *joined(",", entry.corners(True).round(3).reshape(-1, 8).T), "]"]
    return [*fields, '],"score":', found.scores]
