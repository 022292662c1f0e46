"""Errors of storage, workers and images. Only an `ImageError` is ever recorded as an image's result."""

from oop_kernels.errors import OopError


class StorageError(OopError):
    """Storage or its credentials kept failing. The work stays pending."""


class RefusedError(StorageError):
    """Storage is reachable but refuses the operation, as when permission or credentials are lacking."""


class OneFileError(StorageError):
    """A fault of one file, which says nothing about the others."""


class NotFoundError(OneFileError):
    """No such file."""


class IncompleteError(OopError):
    """Work is left over; the same command finishes it."""


class WorkerLostError(OopError):
    """A worker process or its node died."""


class ImageError(OopError):
    """A fault of one image. `cause` is a short label, such as "corrupt", by which failures are counted."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(cause, detail)
        self.cause = cause
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.cause}: {self.detail}"
