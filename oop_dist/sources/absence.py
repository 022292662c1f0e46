"""The words for why a command does not list an image that a run knows. All code uses these, and no others."""

import enum


class Absence(enum.StrEnum):
    """The values are stored, as the causes for which an image is pending."""

    GONE = "no longer there"  # a listing of its folder or archive ended properly, and lacks it
    DELISTED = "no longer in its list"  # the list file that named it does not any more; it may still exist
    EXCLUDED = "excluded by the command"  # by --include or --exclude
    UNNAMED = "not named by the command"  # nothing is known: it is in another input, or behind a dangling link

    @property
    def counts_as_gone(self) -> bool:
        return self in (Absence.GONE, Absence.DELISTED)
