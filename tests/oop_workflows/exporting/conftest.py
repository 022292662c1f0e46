import tarfile
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image


@pytest.fixture(scope="session")
def album(bars, tmp_path_factory):
    """A run on images of every awkward kind, none square. `pixels` has each as the run saw it, by its file's stem."""
    root = tmp_path_factory.mktemp("album")
    photos, output = root / "photos", root / "out"
    (photos / "deep").mkdir(parents=True)
    wide, edge = bars.photo([120, 80, 150, 40, 0.5]), bars.photo([30, 40, 130, 50, -0.7])
    tall = np.rot90(bars.photo([130, 70, 130, 50, -0.3]))
    pixels = {"wide": wide, "edge": edge, 'café & "co"': tall, "turned": tall, "scan": edge, "member": wide}
    Image.fromarray(wide).save(photos / "wide.jpg", quality=95)
    Image.fromarray(edge).save(photos / "edge.png")
    Image.fromarray(tall).save(photos / "deep" / 'café & "co".png')
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(tall)).save(photos / "turned.jpg", exif=exif, quality=95)
    Image.fromarray(edge).save(photos / "scan.tif")
    with tarfile.open(photos / "more.tar", "w") as tar:
        tar.add(photos / "wide.jpg", "member.jpg")
    pixels["blank"] = np.full((50, 70, 3), 128, np.uint8)
    Image.fromarray(pixels["blank"]).save(photos / "blank.png")
    (photos / "broken.png").write_bytes(b"no picture")
    bars.search([photos, photos / "more.tar"], output, top_k=30)
    rows = pd.read_parquet(output)
    stems = rows.image_id.str.rpartition("/")[2].str.rpartition(".")[0]

    def outlines(stem, upright=False):
        own = rows[stems == stem]
        if upright:
            return shapely.box(*own[["x1", "y1", "x2", "y2"]].to_numpy().T).tolist()
        return [
            shapely.affinity.rotate(shapely.box(x - w / 2, y - h / 2, x + w / 2, y + h / 2), angle, use_radians=True)
            for x, y, w, h, angle in own[["cx", "cy", "w", "h", "angle"]].to_numpy(float)
        ]

    def lowest_iou(found, upright=False, fitting=False):
        """Of polygons by stem, against the run's in the same order; if `fitting`, those that fit their image."""
        assert found.keys() == pixels.keys()
        return min(
            shape.intersection(expected).area / shape.union(expected).area
            for stem, polygons in found.items()
            for shape, expected in zip(map(shapely.Polygon, polygons), outlines(stem, upright), strict=True)
            if not fitting or (np.ptp(expected.exterior.coords, axis=0) <= pixels[stem].shape[1::-1]).all()
        )

    return SimpleNamespace(photos=photos, output=output, pixels=pixels, outlines=outlines, lowest_iou=lowest_iou)
