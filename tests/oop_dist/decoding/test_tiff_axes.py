"""TIFFs whose description gives their axes. Each is written from a known picture, which must come back."""

import contextlib
import io

import numpy as np
import pytest
import tifffile

from oop_dist.decoding import decode, open_image, rasters, tiff_axes
from oop_dist.errors import ImageError
from tests.kit import photo

RGB = np.asarray(photo(160, 120))
CHANNELS = np.dstack([RGB, ~RGB[..., :2]])


def stack(axes, channels=5, planes=2, **options):
    """A TIFF whose first plane has the first channels of `CHANNELS`, and whose other planes are black."""
    others = [axis for axis in axes if axis not in "YXC"]
    samples = np.zeros((*[planes] * len(others), 120, 160, channels if "C" in axes else 1), np.uint8)
    samples[(0,) * len(others)] = CHANNELS[..., : samples.shape[-1]]
    samples = samples if "C" in axes else samples[..., 0]
    samples = samples.transpose([[*others, *"YXC"].index(axis) for axis in axes])
    tifffile.imwrite(buffer := io.BytesIO(), samples, **{"metadata": {"axes": axes}} | options)
    return buffer.getvalue()


def read(content, **options):
    with contextlib.closing(open_image(content, **options)) as image:
        return image.decode().rgb, image.facts.unread_pages


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        *((axes, {"imagej": True}) for axes in ("CYX", "ZCYX", "TZCYX")),
        *((axes, {"ome": True, "compression": "zlib"}) for axes in ("CYX", "CZYX", "ZCTYX")),
        *((axes, {}) for axes in ("CYX", "CTYX", "YXC", "ZYXC", "YXCT", "YCX")),
        ("YXC", {"metadata": {}}),
        ("ZYXC", {"metadata": {}, "bigtiff": True}),
    ],
)
def test_channels_are_bands_and_other_planes_are_counted(axes, options):
    content = stack(axes, **options)
    rgb, unread = read(content)
    assert np.array_equal(rgb, RGB)
    assert unread in (2 ** (len(axes) - 3) - 1, 5 * (2 ** (len(axes) - 3) - 1))  # planes, or their pages
    assert np.array_equal(read(content, bands=(5, 2, 4))[0], CHANNELS[..., [4, 1, 3]])
    with pytest.raises(ImageError, match="band 6, and the image has 5"):
        decode(content, bands=(6,))


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("ZYX", {"imagej": True}),
        ("TYX", {"ome": True, "photometric": "minisblack"}),
        ("ZYX", {"photometric": "rgb", "planarconfig": "separate"}),  # as tifffile stores three planes by default
        ("YXZ", {"photometric": "rgb"}),
        ("ZYX", {"metadata": {}, "photometric": "minisblack"}),
    ],
)
def test_slices_and_frames_are_not_colours(axes, options):
    rgb, unread = read(stack(axes, planes=3, **options))
    assert np.array_equal(rgb, RGB[..., [0, 0, 0]]) and unread == 2


def test_a_scene_with_a_page_for_each_channel(monkeypatch):
    monkeypatch.setattr(rasters, "SCENE_PIXELS", 10_000)
    picture = decode(stack("CZYX", ome=True, tile=(32, 32)), lambda *_: (40, 30))
    assert np.array_equal(picture.window(10, 20, 80, 50, (80, 50)), RGB[20:70, 10:90])


def test_a_large_file_whose_pages_are_not_its_pictures_is_refused(monkeypatch):
    monkeypatch.setattr(tiff_axes, "_MOST_REARRANGED", 1000)
    with pytest.raises(ImageError, match=r"unsupported: a TIFF of shape \(120, 160, 5\)"):
        decode(stack("YXC"))


@pytest.mark.parametrize("description", ["ImageJ=1.54\nimages=3\nchannels=3\n", '{"shape": [3, 9, 9]}', "<OME <"])
def test_a_description_that_does_not_fit_is_ignored(description):
    assert np.array_equal(read(stack("YX", metadata=None, description=description))[0], RGB[..., [0, 0, 0]])


def test_axes_of_other_names_leave_the_page_as_it_is():
    assert np.array_equal(read(stack("YXC", channels=3, metadata={"axes": "HWC"}))[0], RGB)


def test_other_files_that_an_ome_description_names_are_not_read(tmp_path):
    pixels = 'DimensionOrder="XYCZT" Type="uint8" SizeX="160" SizeY="120" SizeC="2" SizeZ="1" SizeT="1"'
    planes = "".join(
        f'<TiffData FirstC="{channel}" IFD="0"><UUID FileName="{tmp_path / name}">{name}</UUID></TiffData>'
        for channel, name in enumerate(["a.tif", "b.tif"])
    )
    for name in "a.tif", "b.tif":
        description = f'<?xml version="1.0"?><OME UUID="{name}"><Image><Pixels {pixels}>{planes}</Pixels></Image></OME>'
        (tmp_path / name).write_bytes(stack("YX", metadata=None, description=description))
    assert tifffile.imread(tmp_path / "a.tif").shape == (2, 120, 160)
    with pytest.raises(ImageError, match="band 2, and the image has 1"):
        decode((tmp_path / "a.tif").read_bytes(), bands=(2,))
