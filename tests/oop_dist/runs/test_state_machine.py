"""A user changes files at random, between runs that may be killed and commands that write. Three rules must hold.

1. No file that the user made or edited is changed.
2. A result is served only for the bytes and sidecars that it came from, and a finished run equals a fresh one.
3. A result is lost, or the run called complete, only on proof that nothing is hidden.
"""

import contextlib
import itertools
import os
import shutil
import tarfile
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from PIL import Image

from oop_dist.output import Output
from oop_dist.storage.disk import LocalBackend
from oop_kernels.errors import OopError
from oop_workflows import crops, export, read_proposals, show, status
from tests import kit

LINK = "disk"  # leads to a folder that can be unmounted
folders, picks = st.sampled_from(["a", "b", LINK]), st.integers(0, 99)
endings, shards_until_killed = st.sampled_from([".bmp", ".tif"]), st.sampled_from([0, 1, 2, 99, 99])


class Picture(NamedTuple):
    """What a result shows of the file that it came from."""

    shade: int
    west: int | None = None  # from a world file


def content(shade, name):
    """All of a format have one size."""
    return kit.encoded(Image.new("RGB", (8, 6), (shade,) * 3), "TIFF" if name.endswith(".tif") else "BMP")


def stored(output):
    """The pictures in the tables, by id."""
    if not any(output.glob("_images/*/*.parquet")):
        return {}
    transforms = kit.images(output)["transform"]
    wests = {name: None if transform is None else transform[2] for name, transform in transforms.items()}
    return {name: Picture(shade, wests[name]) for name, shade in kit.found(output).items()}


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.scratch, self.counter = Path(tempfile.mkdtemp()), itertools.count(1)
        self.root, self.out, self.made = self.scratch / "root", self.scratch / "out", self.scratch / "made"
        self.pictures = {}  # on disk, by id: the path below the root
        self.users_files = {}  # the content of all that the user wrote, by path
        self.blocked = set()  # shades that storage will not deliver
        self.listed = {}  # each picture as a run last saw it
        self.last_stored = {}  # the pictures in the tables after the last step
        self.may_go = set()  # the ids of those that were pruned or renamed
        self.is_mounted, self.has_met_dangling_link = True, False
        self.patches = contextlib.ExitStack()
        self.patches.enter_context(mock.patch.object(os, "fsync"))
        self.patches.enter_context(mock.patch.dict(os.environ, OOP_STORAGE_PATIENCE="0"))
        self.patches.enter_context(warnings.catch_warnings(action="ignore"))

    def teardown(self):
        self.patches.close()
        shutil.rmtree(self.scratch)

    # The user's files. All have the same time, as after unpacking.

    def write(self, path, data):
        os.utime(kit.write(path.parent, {path.name: data}) / path.name, (1, 1))
        self.users_files[path] = data

    def delete(self, path):
        path.unlink(missing_ok=True)
        self.users_files.pop(path, None)

    def put(self, name, picture=None):
        picture = picture or Picture(next(self.counter), self.pictures.get(name, Picture(0)).west)
        self.write(self.root / name, content(picture.shade, name))
        self.set_west(name, picture)

    def set_west(self, name, picture):
        self.pictures[name], world_file = picture, (self.root / name).with_suffix(".tfw")
        if picture.west:
            self.write(world_file, f"2\n0\n0\n-2\n{picture.west + 1}\n499\n".encode())
        elif name.endswith(".tif"):
            self.delete(world_file)

    def move_file(self, old, new):
        (self.root / new).parent.mkdir(exist_ok=True)
        (self.root / old).rename(self.root / new)
        self.users_files[self.root / new] = self.users_files.pop(self.root / old)
        self.set_west(new, self.pictures.pop(old)._replace(west=self.pictures.get(new, Picture(0)).west))

    def is_reachable(self, name):
        return self.is_mounted or not name.startswith(LINK)

    def pick(self, number, ending=""):
        """A plain file. Never the anchor, which keeps the input from being empty."""
        names = [name for name in sorted(self.pictures) if name.endswith(ending) and self.is_reachable(name)]
        names = [name for name in names if name != "anchor.bmp" and ".tar/" not in name]
        return names[number % len(names)] if names else None

    @initialize(shards=shards_until_killed)
    def start(self, shards):
        for folder in self.root, self.scratch / "mount":
            folder.mkdir()
        (self.root / LINK).symlink_to(self.scratch / "mount")
        for name in "anchor.bmp", "a/x.bmp", "a/y.bmp", "a/z.tif", "a/w.bmp", "b/x.bmp", f"{LINK}/x.bmp":
            self.put(name)
        self.run(shards)

    @rule(folder=folders, ending=endings)
    def add(self, folder, ending):
        if self.is_reachable(folder):
            self.put(f"{folder}/{next(self.counter)}{ending}")
        self.run()

    @rule()
    def add_a_tar_with_a_forward_link(self):
        name, shade = f"{next(self.counter)}.tar", next(self.counter)
        link = tarfile.TarInfo("link.bmp")
        link.type, link.linkname = tarfile.SYMTYPE, "x.bmp"
        self.write(self.root / name, link.tobuf() + kit.tar({"x.bmp": content(shade, "")}))
        self.pictures |= {f"{name}/{member}.bmp": Picture(shade) for member in ("link", "x")}
        self.run()

    @rule(number=picks, shards=shards_until_killed)
    def replace(self, number, shards):
        if name := self.pick(number):
            self.put(name)
        self.run(shards)

    @rule(number=picks, shards=shards_until_killed, prune=st.booleans())
    def remove(self, number, shards, prune):
        if name := self.pick(number):
            self.delete(self.root / name)
            del self.pictures[name]
        self.run(shards, prune=prune)

    @rule(first=picks, second=picks)
    def move_one_file_over_another(self, first, second):
        if (old := self.pick(first, ".bmp")) != (new := self.pick(second, ".bmp")):
            self.move_file(old, new)
        self.run()

    @rule(number=picks, has_world_file=st.booleans())
    def change_a_sidecar(self, number, has_world_file):
        if name := self.pick(number, ".tif"):
            self.set_west(name, self.pictures[name]._replace(west=next(self.counter) if has_world_file else None))
        self.run()

    @rule(number=picks, ending=endings, shards=shards_until_killed)
    def rename_and_place_anew(self, number, ending, shards):
        if old := self.pick(number, ending):
            self.move_file(old, new := f"b/{next(self.counter)}{ending}")
            if ending == ".tif":
                self.set_west(new, self.pictures[new]._replace(west=next(self.counter)))
        self.run(shards)

    @rule()
    def copy_a_folder_with_one_frame_changed(self):
        twin = f"twin{next(self.counter)}"
        for number, name in enumerate(sorted(name for name in self.pictures if name.startswith("a/"))):
            self.put(f"{twin}/{name[2:]}", self.pictures[name] if number else None)
        if (self.root / twin).exists():
            self.run(folder=f"{twin}/")

    @rule(number=picks)
    def block_or_free(self, number):
        if name := self.pick(number):
            self.blocked ^= {self.pictures[name].shade}

    @rule(prune=st.booleans())
    def unmount_or_mount(self, prune):
        places = self.scratch / "mount", self.scratch / "unmounted"
        os.rename(*(places if self.is_mounted else reversed(places)))
        self.is_mounted = not self.is_mounted
        self.run(prune=prune)

    @precondition(lambda self: self.is_mounted)
    @rule(shards=shards_until_killed)
    def move_everything(self, shards):
        old, self.root = self.root, self.root.rename(self.scratch / f"root{next(self.counter)}")
        self.users_files = {
            self.root / path.relative_to(old) if path.is_relative_to(old) else path: data
            for path, data in self.users_files.items()
        }
        self.run(shards, moved_from=[old])

    @rule(folder=st.sampled_from(["", "a/", "b/"]), shards=shards_until_killed, prune=st.booleans())
    def run_again(self, folder, shards, prune):
        if any(name.startswith(folder) for name in self.pictures):
            self.run(shards, folder, prune=prune)

    # The other commands. They may refuse; what matters is what they leave alone.

    @rule(kind=st.sampled_from(["csv", "dota", "cvat", "gallery", "crops"]), number=picks)
    def write_then_edit_and_write_again(self, kind, number):
        def write(top_k):
            with contextlib.suppress(OopError):
                if kind == "gallery":
                    show(self.out, self.made / "all.html", top_k=top_k)
                elif kind == "crops":
                    crops(self.out, self.made / kind, top_k=1, executor="inline")
                else:
                    export(self.out, self.made / (kind + ".csv" * (kind == "csv")), kind, top_k=top_k, partial=True)

        write(1)
        written = [
            path for path in sorted(self.made.rglob("[!._]*.*")) if path.is_file() and "_index" not in path.parts
        ]
        if written:
            self.write(path := written[number % len(written)], path.read_bytes() + b"\n")
        write(2)

    @rule()
    def add_a_photo_to_a_folder_of_overlays(self):
        with contextlib.suppress(OopError):
            show(self.out, self.root / "overlays")
        self.put(f"overlays/{next(self.counter)}.bmp")
        self.run()

    def run(self, shards=99, folder="", **options):
        named = {n: one for n, one in self.pictures.items() if n.startswith(folder) and self.is_reachable(n)}
        unreadable = {content(shade, name) for shade in self.blocked for name in ("", ".tif")}
        read = LocalBackend.read

        def refuse_blocked(backend, url, *span):
            if (data := read(backend, url, *span)) in unreadable:
                raise PermissionError(13, "Permission denied")
            return data

        with mock.patch.object(LocalBackend, "read", refuse_blocked):
            outcome = kit.interrupted_run(self.root / folder, self.out, shards, shard_size=2, **options)
        self.listed |= named
        if not folder:
            self.has_met_dangling_link = not self.is_mounted
        gone = {name for name in self.listed.keys() - self.pictures.keys() if name.startswith(folder)}
        is_pruning = options.get("prune") and (folder or self.is_mounted)
        shades = {picture.shade for picture in named.values()}
        renamed = {name for name, picture in self.last_stored.items() if picture.shade in shades}
        self.may_go |= gone if is_pruning else gone & renamed
        if outcome:
            readable = {name: picture for name, picture in named.items() if picture.shade not in self.blocked}
            assert readable.items() <= self.served().items()
        if outcome and options.get("prune") and not (folder or self.blocked) and self.is_mounted:
            kit.run(self.root, fresh := self.scratch / f"fresh{next(self.counter)}")
            assert outcome.state.complete and stored(self.out) == stored(fresh) == self.pictures

    def served(self):
        """The pictures as the reader gives them."""
        output = Output.open(self.out)
        rows = (row for shard in output.state().finished for row, _ in output.by_image(shard))
        wests = {row.image_id: row.transform and row.transform[2] for row in rows}
        return {name: Picture(int(found.scores[0]), wests[name]) for name, found in read_proposals(self.out).items()}

    @invariant()
    def the_users_files_are_untouched(self):
        reachable = (path for path in self.users_files if self.is_mounted or LINK not in path.parts)
        assert not [path for path in reachable if not path.exists() or path.read_bytes() != self.users_files[path]]

    @invariant()
    def results_belong_to_their_files(self):
        served, counts = self.served(), status(self.out)
        assert served.items() <= self.listed.items()
        assert (counts.done, counts.pending, counts.running) == (len(served), counts.total - len(served), False)
        if counts.complete:
            assert self.listed.keys() & self.pictures.keys() <= served.keys()

    @invariant()
    def absence_is_proved(self):
        now = stored(self.out)
        assert self.last_stored.keys() - now.keys() <= self.may_go
        self.last_stored = now
        assert not (self.has_met_dangling_link and status(self.out).complete)


TestHistory = History.TestCase
TestHistory.settings = settings(
    derandomize=True, max_examples=8, stateful_step_count=12, deadline=None, suppress_health_check=list(HealthCheck)
)
