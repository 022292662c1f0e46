"""A file's format, going by its first bytes."""

import re

from oop_dist.errors import ImageError

HEAD = 512  # bytes that are enough to tell
RASTER_DRIVERS = {"TIFF": "GTiff", "JPEG 2000": "JP2OpenJPEG"}

_READ = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WebP": rb"RIFF....WEBP",
    "TIFF": rb"(II[*+]\0|MM\0[*+])(?!....CR\x02)",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM",
    "AVIF": rb"....ftyp(....){0,6}avi[fs]",
    "HEIC": rb"....ftyp(he[iv][cxms]|m[is]f1)",
}
_NOT_READ = {
    "a JPEG XL image": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "a camera's raw file": rb"II\*\0....CR\x02|....ftypcrx |IIR[OS]|IIU\0|FUJIFILMCCD",
    "a video": rb"....ftyp|\x1a\x45\xdf\xa3|RIFF....AVI ",
    "a DICOM file": rb".{128}DICM",
    "a FITS file": rb"SIMPLE  =",
    "a GDAL virtual raster, which names other files": rb".*<(VRTDataset|GDAL_WM)",
    "a NITF file": rb"NITF0|NSIF0",
    "a NetCDF or HDF file": rb"CDF[\x01\x02]|\x89HDF",
    "a Netpbm image": rb"P[1-7Ff]\s",
    "a PDF document": rb"%PDF",
    "a Photoshop document": rb"8BPS",
    "an ERDAS Imagine file": rb"EHFA_HEADER",
    "an OpenEXR image": rb"\x76\x2f\x31\x01",
    "an SVG drawing": rb"(?!.*<html).*<svg",
    "an icon file": rb"\0\0\x01\0[^\0]\0",
}


def format_of(head: bytes) -> str:
    """The name of a format that we read. Raises `ImageError` for any other."""
    if not head:
        raise ImageError("empty", "the file has no content")
    for name, signature in (_READ | _NOT_READ).items():
        if re.match(signature, head, re.DOTALL):
            if name in _NOT_READ:
                raise ImageError("unsupported", f"it is {name}")
            return name
    raise ImageError("not an image", f"it has the header of none of {', '.join(_READ)}")
