"""Links inside an archive, which stand for what they point to, as they would if it were unpacked."""

import posixpath

from oop_dist.sources import file_kinds
from oop_dist.sources.archives.member import Member

_LONGEST_CHAIN = 40  # as in Linux


def followed(members: list[Member]) -> list[Member]:
    """The members, with each link as the file at its end. A link that may hide images gets a fault in their place."""
    if all(member.target is None for member in members):
        return members
    by_name = {posixpath.normpath(member.name): member for member in members}
    return [member if member.target is None else _follow(member, by_name) for member in members]


def _follow(link: Member, members: dict[str, Member]) -> Member:
    end: Member | None = link
    for _ in range(_LONGEST_CHAIN):
        if end and end.target is not None:
            end = members.get(end.target)
    if end and end.target is None:
        if not file_kinds.is_image(link.name):
            return link._replace(place=())
        if end.place:
            return end._replace(name=link.name, sample_key=link.sample_key)
    return link._replace(fault=f"it is a link to {link.target}, which is not an image file in the archive")
