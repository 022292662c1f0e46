"""The order of a run's writes, without planning or searching."""

from dataclasses import replace

import pytest

from oop_dist.errors import IncompleteError
from oop_dist.output import Output, shard_files, writer
from oop_dist.output.image_rows import ImageRow
from oop_dist.output.lists import ListWriter
from oop_dist.output.manifest import Generation
from oop_dist.sources.items import Item
from oop_dist.storage import Storage
from oop_dist.storage.disk import LocalBackend
from oop_kernels.proposals import Proposals
from tests import kit


@pytest.fixture
def output(tmp_path):
    started = Output(str(tmp_path / "out"), Storage(patience=0), {}, "fingerprint", "first")
    assert writer.start(started)
    return started


@pytest.fixture
def changes(monkeypatch, tmp_path):
    """A line for each change in storage, with the first folders of its path."""
    lines = []

    def note(name, operation):
        def noted(backend, url, *rest):
            path = url.removeprefix(f"{tmp_path}/out/").removeprefix("_run/")
            lines.append(f"{name} {path if 'manifests' in path else path.split('/')[0]}")
            return operation(backend, url, *rest)

        monkeypatch.setattr(LocalBackend, name, noted)

    for name in "write", "create", "remove":
        note(name, getattr(LocalBackend, name))
    return lines


def generation(output, *versions):
    """Shard 0, with an image of each version."""
    lists = ListWriter(output)
    lists.add([Item(version, f"/{version}", 1, version) for version in versions], 0)
    return Generation(True, ("",), lists.finish(), {}, {}, ())


def publish(output, number, planned):
    (shard,) = planned.shards
    row = ImageRow(shard.first, "", None, "ok", None, 1, 1, 0, 0.0)
    found = {shard.first: shard_files.Stored(shard.first, "", (row, Proposals.empty()))}
    return writer.publish(output, number, shard, shard_files.encode(output, shard.digest, found, {}, 1, 0))


def test_a_shard_is_planned_published_and_dropped_in_order(output, changes):
    writer.add_generation(output, 1, planned := generation(output, "a"))
    commit = publish(output, 1, planned)
    assert output.state().complete and output.state().commits[0].versions == commit.versions
    writer.add_generation(output, 2, generation(output))
    assert changes == [
        *("write lists", "create manifests/000001.json", "write shard=000000", "write _images"),
        *("write lists", "remove _images", "remove shard=000000", "create manifests/000002.json"),
    ]


def test_only_one_of_two_runs_starts_or_adds_a_generation(output):
    assert not writer.start(replace(output, run_id="second"))
    writer.add_generation(output, 1, generation(output, "a"))
    with pytest.raises(writer.LostRaceError):
        writer.add_generation(output, 1, generation(output, "b"))
    assert output.state().manifest.shards[0].first == "a"


@pytest.mark.parametrize("overtaking", ["revised", "replaced", "abandoned"])
def test_nothing_is_published_for_a_plan_that_no_longer_holds(output, tmp_path, overtaking):
    writer.add_generation(output, 1, planned := generation(output, "a"))
    if overtaking == "revised":
        writer.add_generation(output, 2, generation(output, "b"))
    elif overtaking == "replaced":
        writer.replace(replace(output, run_id="second"), [planned])
    else:
        writer.abandon(output)
    with pytest.raises(IncompleteError):
        publish(output, 1, planned)
    assert not list(tmp_path.rglob("*.parquet"))


def test_a_run_is_replaced_from_its_results_back_to_its_record(output, changes):
    for number, version in enumerate("ab", 1):
        writer.add_generation(output, number, planned := generation(output, version))
    publish(output, 2, planned)
    new = generation(output, "c")
    changes.clear()
    writer.replace(replace(output, run_id="second"), [new])
    assert sorted(changes[:2]) == ["remove _images", "remove shard=000000"]
    assert changes[2:] == [
        *("remove manifests/000002.json", "remove manifests/000001.json", "remove lists", "remove lists"),
        *("write run.json", "create manifests/000001.json"),
    ]
    assert [item.image_id for item in output.items(output.state().pending[0])] == ["c"]


def test_leftovers_are_removed_only_if_they_are_ours(output, tmp_path):
    writer.add_generation(output, 1, planned := generation(output, "a"))
    publish(output, 1, planned)
    out = tmp_path / "out"
    stray_shard = (out / "shard=000000/proposals.parquet").read_bytes()
    ours = {"shard=000007/proposals.parquet": stray_shard, f".oop-{'0' * 16}.tmp": b"", "_run/driver-0.json": b"{}"}
    theirs = {"shard=000008/proposals.parquet": kit.parquet({"mine": [1]}), "_run/driver-notes.txt": b"mine"}
    kit.write(out, ours | theirs)
    writer.remove_leftovers(output, output.state())
    assert {name for name in ours | theirs if (out / name).exists()} == set(theirs) and output.state().complete
