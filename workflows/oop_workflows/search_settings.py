"""Search settings from a command's options, or from a run."""

from typing import Any

from oop_dist.decoding.band_choice import parse_bands
from oop_dist.errors import NotFoundError
from oop_dist.output import Output
from oop_dist.storage import Storage, urls
from oop_kernels.errors import UsageError
from oop_kernels.settings import Settings
from oop_kernels.shipped_models import MODEL_NAMES
from oop_kernels.weights import Fit


def load_settings(
    storage: Storage, *, weights: urls.Location | None = None, model: urls.Location | None = None, **options: Any
) -> Settings:
    """Settings with the two files read, once, from any URL. `options` are the other fields of `Settings`."""

    def content(name: str, location: urls.Location | None) -> bytes | None:
        try:
            return None if location is None else storage.read(urls.absolute(location))
        except NotFoundError:
            raise UsageError(f"The {name} file {urls.absolute(location or '')} does not exist.") from None

    chosen = str(model) if model in MODEL_NAMES else content("model", model)
    return Settings(weights=content("weights", weights), model=chosen, **options)


def plain_fit(settings: Settings, weights: tuple[float, ...]) -> Fit:
    """The fit that gives exactly the proposals of these settings. It records their scale, and 1 for `zoom=False`."""
    scale = settings.scale or (settings.fit and settings.fit.scale) or (None if settings.zoom else 1.0)
    return Fit(preset=settings.preset, weights=weights, scale=scale, model_hash=settings.model_hash())


def decoding_options(output: Output | None, ignore_exif: bool, bands: object) -> dict[str, Any]:
    """The keywords with which to decode images. A run's images are read as the run read them."""
    bands = parse_bands(bands)
    if not output:
        return {"ignore_exif": ignore_exif, "bands": bands}
    if ignore_exif and not output.decoding["ignore_exif"]:
        raise UsageError(f"The run at {output.url} applied EXIF orientation; --ignore-exif needs a run made with it.")
    if bands and bands != output.decoding["bands"]:
        raise UsageError(f"The run at {output.url} used other bands; leave out --bands, or make a run with them.")
    return output.decoding
