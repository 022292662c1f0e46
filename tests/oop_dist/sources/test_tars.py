import io
import tarfile

import numpy as np
import pytest

from oop_dist.sources.archives import tars
from oop_dist.sources.archives.member import DamagedError
from tests.kit import shades, tar


def awkward_tar(format):
    """Long names, a tar inside, content that looks like a header, a link, and a second tar joined on."""
    rng = np.random.default_rng(0)
    files = {f"{'long/' * 30 * (n % 2)}{n}.jpg": rng.bytes(rng.integers(1, 3000)) for n in range(12)}
    files |= {"inner.tar": tar(shades(6)), "fake.jpg": (bytes(257) + b"ustar").ljust(512, b"x") * 5, "last.jpg": b"x"}
    with tarfile.open(fileobj=(joined := io.BytesIO()), mode="w", format=format) as archive:
        link = tarfile.TarInfo("folder/link.jpg")
        link.type, link.linkname = tarfile.SYMTYPE, "../2.jpg"
        archive.addfile(link)
    return tar(files, format=format) + joined.getvalue(), files


def in_parts(content, size):
    starts = range(0, len(content), size)
    return [entry for start in starts for entry in tars.entries_between(io.BytesIO(content), start, start + size)]


def until_damage(content, known=()):
    found = []
    try:
        found.extend(tars.members(io.BytesIO(content), known))
    except DamagedError as error:
        found.append(str(error))
    return found


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
@pytest.mark.parametrize("size", [512, 1536, 4096, 20480])
def test_parts_of_any_size_give_the_members_of_one_reading(format, size):
    content, files = awkward_tar(format)
    whole = until_damage(content)
    assert [member.name for member in whole] == [*files, "folder/link.jpg"]
    assert all(content[one.place[0] :][: one.size] == files[one.name] for one in whole[:-1] if one.place)
    known = in_parts(content, size)
    assert until_damage(content, known) == until_damage(content, known[::2]) == whole
    for damaged in (content[:9000], content[: whole[4].place[0] - 512] + b"?" + content[whole[4].place[0] - 511 :]):
        assert isinstance(until_damage(damaged)[-1], str)
        assert until_damage(damaged, in_parts(damaged, size)) == until_damage(damaged)


def test_known_members_are_not_read_again(monkeypatch):
    content = tar(shades(20))
    known = in_parts(content, 4096)
    monkeypatch.delattr(tars, "_checksum")
    assert [member.name for member in tars.members(io.BytesIO(content), known)] == list(shades(20))


def test_a_compressed_tar_has_no_parts_whatever_it_holds():
    assert in_parts(tar(shades(20), "w:gz", compresslevel=0), 512) == []
