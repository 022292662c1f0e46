"""Inputs change at random between interrupted runs; the tables, `status` and the reader must match a simple model."""

import itertools
import os
import shutil
import tempfile
import warnings
from pathlib import Path
from unittest import mock

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from oop_dist.storage.disk import LocalBackend
from oop_workflows import read_proposals, status
from tests import kit

FOLDERS = ("a", "b", "c")
picks = st.integers(0, 99)


def content(shade):
    """All of one size, so that only their content tells them apart."""
    return kit.png(shade).ljust(99, b"\0")


class RunHistory(RuleBasedStateMachine):
    """Every shade is used once, so that a row shows which content it came from. An id is a path below the root."""

    def __init__(self):
        super().__init__()
        self.scratch, self.counter = Path(tempfile.mkdtemp()), itertools.count(1)
        self.root, self.out = self.scratch / "root", self.scratch / "out"
        self.files, self.hidden, self.blocked = {}, {}, set()  # the disk: shades by path, and unreadable shades
        self.planned = {}  # the model: each image's shade when it was last listed
        self.searched = {}  # and the shade of its stored result, which may be older
        self.is_settled = False  # whether the last run ended by itself, and so left no shard half done
        self.no_flushes = mock.patch.object(os, "fsync")
        self.no_flushes.start()

    def teardown(self):
        self.no_flushes.stop()
        shutil.rmtree(self.scratch)

    def pick(self, number):
        """Never the anchor, which keeps the input from being empty."""
        names = sorted(name for name in self.files if name != "anchor.png")
        return names[number % len(names)] if names else None

    def put(self, name):
        self.files[name] = shade = next(self.counter)
        os.utime(kit.write(self.root, {name: content(shade)}) / name, (shade, shade))

    @initialize(shards=st.integers(0, 3))
    def start(self, shards):
        for name in "anchor.png", "a/first.png", "a/second.png", "b/first.png", "b/third.png":
            self.put(name)
        self.run(shards, False)

    @rule(folder=st.sampled_from(FOLDERS))
    def add(self, folder):
        self.put(f"{folder}/{next(self.counter)}.png")

    @rule(number=picks)
    def replace(self, number):
        if name := self.pick(number):
            self.put(name)

    @rule(number=picks)
    def remove(self, number):
        if name := self.pick(number):
            (self.root / name).unlink()
            del self.files[name]

    @rule(number=picks)
    def block_or_free(self, number):
        if name := self.pick(number):
            self.blocked ^= {self.files[name]}

    @rule(folder=st.sampled_from(FOLDERS))
    def hide_or_show(self, folder):
        for name in [name for name in self.hidden if name[0] == folder] or [
            n for n in self.files if n[:2] == f"{folder}/"
        ]:
            away = self.scratch / name.replace("/", "-")
            if name in self.hidden:
                os.renames(away, self.root / name)
                self.files[name] = self.hidden.pop(name)
            else:
                (self.root / name).rename(away)
                self.hidden[name] = self.files.pop(name)

    @precondition(lambda self: self.is_settled)
    @rule(number=picks, folder=st.sampled_from(FOLDERS), shards=st.integers(0, 9))
    def rename_and_run(self, number, folder, shards):
        if (old := self.pick(number)) and self.searched.get(old) == self.files[old] not in self.blocked:
            os.renames(self.root / old, self.root / (new := f"{folder}/{next(self.counter)}.png"))
            for mapping in self.files, self.planned, self.searched:
                mapping[new] = mapping.pop(old)
            self.run(shards, False)

    @rule(shards=st.sampled_from([0, 1, 2, 99, 99]), prune=st.booleans())
    def run_everything(self, shards, prune):
        self.run(shards, prune)

    @rule(folder=st.sampled_from(FOLDERS), shards=st.sampled_from([0, 1, 99]), prune=st.booleans())
    def run_one_folder(self, folder, shards, prune):
        if any(name.startswith(f"{folder}/") for name in self.files):
            self.run(shards, prune, f"{folder}/")

    def run(self, shards, prune, prefix=""):
        named = {name: shade for name, shade in self.files.items() if name.startswith(prefix)}
        unreadable, read = set(map(content, self.blocked)), LocalBackend.read

        def refuse_blocked(backend, url, *span):
            if (data := read(backend, url, *span)) in unreadable:
                raise PermissionError(13, "Permission denied")
            return data

        with mock.patch.object(LocalBackend, "read", refuse_blocked):
            outcome = kit.interrupted_run(self.root / prefix, self.out, shards, shard_size=2, prune=prune)
        for name in [name for name in self.planned if prune and name.startswith(prefix) and name not in named]:
            del self.planned[name]
            self.searched.pop(name, None)
        self.planned |= named
        stored = self.stored()
        # How far a killed run got is its own affair; a finished one has searched all that it could.
        self.searched |= {name: shade for name, shade in named.items() if stored.get(name) == shade}
        if outcome:
            assert all(self.searched.get(name) == shade for name, shade in named.items() if shade not in self.blocked)
        self.is_settled = bool(outcome) and not prefix
        return outcome

    def stored(self):
        return kit.found(self.out) if any(self.out.glob("_images/*/*.parquet")) else {}

    @invariant()
    def nothing_is_lost_doubled_or_misreported(self):
        stored, counts = self.stored(), status(self.out)
        with warnings.catch_warnings(action="ignore"):
            reader = read_proposals(self.out)
        read = {name: int(proposals.scores[0]) for name, proposals in reader.items()}
        current = dict(self.searched.items() & self.planned.items())
        assert set(self.searched.values()) <= set(stored.values()) and len(set(stored.values())) == len(stored)
        assert read.items() <= current.items() and len(reader) == len(read) == counts.done
        assert {name: int(reader[name].scores[0]) for name in self.planned if name in reader} == read
        assert (counts.total, counts.pending) == (len(self.planned), len(self.planned) - len(read))
        assert counts.complete == (read == self.planned) and not counts.running
        if self.is_settled:
            assert stored == self.searched


TestRunHistory = RunHistory.TestCase
TestRunHistory.settings = settings(
    derandomize=True, max_examples=12, stateful_step_count=20, deadline=None, suppress_health_check=list(HealthCheck)
)
