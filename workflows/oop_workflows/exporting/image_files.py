"""Putting a run's images into an exported data set, so that every tool shows the pixels that the boxes belong to."""

import io
from collections.abc import Iterator

from PIL import ExifTags, Image

from oop_dist.decoding.files import RasterFile
from oop_dist.errors import ImageError, OneFileError
from oop_dist.executors.progress import Progress
from oop_dist.runs.locating import located
from oop_dist.sources.items import Item
from oop_dist.sources.loading import fetch_images, load_images
from oop_dist.storage import File
from oop_kernels.errors import OopError
from oop_workflows.destinations import Content
from oop_workflows.exporting.entries import Entries

_JPEG_START, _PNG_START = b"\xff\xd8\xff", b"\x89PNG"
_PNG_DEPTH_AT = 24


def image_files(
    entries: Entries, stems: dict[str, str], places: dict[str, File], paths: dict[str, str], progress: bool
) -> Iterator[tuple[str, Content]]:
    """Yield each image's path (its stem plus an extension) and content, and record the paths in `paths` by image id.

    Plain JPEG and PNG files are copied, not linked, so that a tool that edits the data set cannot change the originals.
    Other images are written as the run saw them, because tools differ on EXIF orientation, deep samples and
    transparency, and browsers cannot show TIFF. `places` is where `locate` found the files, if they were named again.
    """
    output, gone = entries.output, list[str]()
    sizes = {entry.image_id: entry.size for entry in entries.without_proposals()}

    def place(item: Item, size: tuple[int, ...], is_jpeg: bool) -> str:
        if size != sizes[item.image_id]:
            raise OopError(f"{item.image_id} has changed since the run; repeat `oop run` first.")
        extension = item.image_id.rpartition(".")[2]
        usual = ("jpg", "jpeg") if is_jpeg else ("png",)
        paths[item.image_id] = f"{stems[item.image_id]}.{extension if extension.lower() in usual else usual[0]}"
        bar.advance()
        return paths[item.image_id]

    def is_there(item: Item) -> bool:
        return not item.gone or item.url in places

    def files(items: list[Item]) -> Iterator[tuple[str, Content]]:
        unusual: list[tuple[Item, bool]] = []
        for item, content in fetch_images(output.storage, items):
            if isinstance(content, OneFileError):
                raise OopError(f"{content} If the images have moved or their URLs are signed, name them with --input.")
            whole = content.content if isinstance(content, RasterFile) else content
            data = whole if isinstance(whole, bytes) else b""
            is_jpeg = data.startswith(_JPEG_START)
            if output.decoding["bands"] or not (size := _size_if_plain(data)):
                unusual.append((item, is_jpeg))
                continue
            yield place(item, size, is_jpeg), data
        pictures = load_images(output.storage, [item for item, _ in unusual], **output.decoding)
        for (item, picture), (_, is_jpeg) in zip(pictures, unusual, strict=True):
            if isinstance(picture, ImageError):
                raise OopError(f"Cannot export the image {item.image_id}: {picture}")
            encoded, kind = io.BytesIO(), "JPEG" if is_jpeg else "PNG"
            Image.fromarray(picture.rgb).save(encoded, kind, quality=95, compress_level=1)
            yield place(item, picture.rgb.shape[1::-1], is_jpeg), encoded.getvalue()

    with Progress("Exporting images", len(stems), progress) as bar:
        for shard in entries.shards:
            items = [item for item in output.searched_items(shard) if item.image_id in stems]
            gone += [item.image_id for item in items if not is_there(item)]
            yield from files([located(item, places) for item in items if is_there(item)])
    entries.leave_out(gone, "their files are gone")


def _size_if_plain(data: bytes) -> tuple[int, int] | None:
    """The size of an 8-bit, opaque JPEG or PNG that needs no turning; None for anything else."""
    if not (data.startswith(_JPEG_START) or (data.startswith(_PNG_START) and data.startswith(b"\x08", _PNG_DEPTH_AT))):
        return None
    try:
        with Image.open(io.BytesIO(data)) as image:
            is_turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1) != 1
            is_plain = image.mode in ("RGB", "L", "P") and not image.has_transparency_data and not is_turned
            return image.size if is_plain else None
    except Exception:  # Pillow raises nearly anything on odd headers, which the run's own decoder may still read.
        return None
