import io

import numpy as np
import pytest

from oop_dist.sources.archives import parquets
from oop_dist.storage.ranges import RangeFile
from oop_kernels.errors import UsageError
from tests.kit import encoded, parquet, photo

PHOTOS = [encoded(photo(seed=seed), "JPEG") for seed in range(3)]
MASKS = [encoded(photo(seed=seed).convert("L"), "PNG") for seed in range(3)]
SOUNDS = [b"RIFF\0\0\0\0WAVEfmt "] * 3


def structs(contents):
    return [{"bytes": content, "path": None} for content in contents]


def contents(data, column=None):
    reader = parquets.Reader(io.BytesIO(data))
    return {
        member.name: reader.read(member.place, member.size) for member in parquets.members(io.BytesIO(data), column)
    }


@pytest.mark.parametrize(
    "columns",
    [
        {"annotation": structs(MASKS), "image": structs(PHOTOS)},
        {"audio": structs(SOUNDS), "frame": structs(PHOTOS)},
        {"data": SOUNDS, "a": MASKS, "b": PHOTOS},
        {"depth_map": PHOTOS[::-1], "left": PHOTOS},
    ],
)
def test_the_photos_are_taken(columns):
    assert list(contents(parquet(columns)).values()) == PHOTOS


@pytest.mark.parametrize("columns", [{"audio": structs(SOUNDS)}, {"mask": MASKS}, {"url": ["a"], "hash": [b"12"]}])
def test_a_file_without_photos_has_no_members(columns):
    assert not contents(parquet(columns))


def test_a_column_can_be_chosen():
    data = parquet({"image": PHOTOS, "mask": MASKS})
    assert list(contents(data, "mask").values()) == MASKS
    with pytest.raises(UsageError, match="the file has image, mask"):
        contents(data, "photo")


def test_each_image_of_a_list_is_a_member():
    data = parquet({"images": [structs(PHOTOS[:2]), [], structs(PHOTOS[2:])]}, row_group_size=2)
    assert contents(data) == dict(zip(["0/0", "0/1", "2/0"], PHOTOS, strict=True))


def test_places_of_format_1_still_lead_to_their_image():
    reader = parquets.Reader(io.BytesIO(parquet({"first": structs(MASKS), "second": structs(PHOTOS)})))
    assert [reader.read((number,), len(MASKS[number])) for number in range(3)] == MASKS


@pytest.mark.parametrize("order", [("id", "image"), ("image", "id")])
def test_indexing_reads_the_file_once(order):
    random, taken = np.random.default_rng(0), []
    columns = {"id": [f"k{number}" for number in range(400)], "image": [random.bytes(20_000) for _ in range(400)]}
    data = parquet(
        {name: columns[name] for name in order}, row_group_size=100, write_batch_size=10, use_dictionary=False
    )
    file = RangeFile(lambda start, end: taken.append(end - start) or data[start:end], len(data))
    assert [member.sample_key for member in parquets.members(io.BufferedReader(file, 2**21))] == columns["id"]
    assert sum(taken) < 1.1 * len(data)
