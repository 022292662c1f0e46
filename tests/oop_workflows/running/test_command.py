"""`oop run` and `oop status` as a user meets them."""

import json
import os
import signal
import subprocess
import sys
import time

import duckdb
import numpy as np
import pandas as pd
import polars
import psutil
import pyarrow.parquet as pq
import pytest
import skimage.data
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from oop_dist.output.rounding import rounded
from oop_kernels import geometry, propose
from oop_kernels.proposals import Proposals
from oop_workflows import read_proposals, status
from oop_workflows.cli import invoke
from oop_workflows.cli.options import storage_options
from tests import kit
from tests.conftest import free_port
from tests.kit import encoded, png, write

COFFEE = skimage.data.coffee()[::2, ::2]
OOP = [sys.executable, "-m", "oop_workflows.cli"]
PAPER = ["--preset", "paper", "--top-k", "50"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    files = {
        "coffee.png": encoded(Image.fromarray(COFFEE), "PNG"),
        "blank.png": png(0),
        "empty.jpg": b"",
        "x.dng": b"?",
    }
    files |= {f"more/{seed}.jpg": encoded(kit.photo(seed=seed), "JPEG") for seed in range(40)}
    return write(tmp_path_factory.mktemp("photos"), files)


@pytest.fixture(scope="module")
def out(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    assert invoke(["run", str(photos), "-o", str(out), *PAPER, "--executor", "inline", "--shard-size", "42"]) == 0
    return out


def test_tables_have_the_documented_schema(out):
    floats = dict.fromkeys(["score", "cx", "cy", "w", "h", "angle", "x1", "y1", "x2", "y2"], "float")
    strings = dict.fromkeys(["image_id", "source", "sample_key", "status", "error"], "string")
    schemas = {
        "shard=*/*": {"image_id": "string", "proposal_rank": "int32"} | floats,
        "_images/shard=*/*": strings
        | dict.fromkeys(["width", "height", "n_proposals"], "int32")
        | {"seconds": "float", "n_views": "int32", "bands": "list<element: int32>", "stretch": "list<element: double>"}
        | {"unread_pages": "int32", "crs": "string", "transform": "list<element: double>"},
    }
    for pattern, schema in schemas.items():
        found = [[(field.name, str(field.type)) for field in pq.read_schema(path)] for path in out.glob(pattern)]
        assert found == [list(schema.items())] * 2
    assert sorted(os.listdir(out)) == ["_images", "_run", "shard=000000", "shard=000001"]


def test_rows_are_the_kernels_proposals(out):
    frame, direct = pd.read_parquet(out), propose(COFFEE, "paper", 50)
    assert frame.equals(frame.sort_values(["image_id", "proposal_rank"]))
    rows = frame[frame.image_id == "coffee.png"]
    assert list(rows.proposal_rank) == list(range(50))
    np.testing.assert_allclose(rows[["cx", "cy", "w", "h", "angle"]], direct.boxes, atol=1 / 16)
    np.testing.assert_allclose(rows[["x1", "y1", "x2", "y2"]], direct.upright, atol=1 / 16)
    np.testing.assert_allclose(rows.score, direct.scores, rtol=2**-11)
    summary = kit.images(out).loc[
        ["coffee.png", "blank.png", "empty.jpg"], ["status", "width", "height", "n_proposals"]
    ]
    assert summary.to_numpy().tolist() == [["ok", 300, 200, 50], ["ok", 8, 6, 0], ["failed", 0, 0, 0]]


def test_other_readers_and_the_index_agree(out):
    frame, pattern, output = pd.read_parquet(out), f"{out}/shard=*/*.parquet", read_proposals(out)
    assert len(frame) == len(polars.read_parquet(pattern)) == duckdb.read_parquet(pattern).shape[0] > 0
    for image_id in kit.images(out).index:
        assert list(output[image_id].scores) == list(frame.score[frame.image_id == image_id])


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(1, 20_000), st.integers(1, 20_000), st.integers(0, 2**32))
def test_rounding_keeps_the_invariants(width, height, seed):
    random = np.random.default_rng(seed)
    boxes = geometry.le90(
        random.random((50, 5)) ** 4 * [width, height, width, height, np.pi] + [0, 0, 1, 1, -np.pi / 2]
    )
    boxes[:2, 4] = [-1.5707963, 1.5707962]
    upright = geometry.clip_upright(geometry.hull(boxes), width, height)
    result = rounded(Proposals(boxes, upright, np.sort(random.normal(size=50))[::-1]), width, height)
    w, h, angle = result.boxes[:, 2:].T.astype(float)
    assert np.all((w >= h) & (h > 0) & (angle >= -np.pi / 2) & (angle < np.pi / 2))
    assert np.all((result.upright >= 0) & (result.upright <= [width, height] * 2))
    assert np.all(np.diff(result.scores) <= 0)
    assert np.all(np.abs(result.boxes - boxes)[:, :4] <= boxes[:, 3:4] / 30)


def test_summary_and_status(photos, out, capsys):
    assert invoke(["run", str(photos), "-o", str(out), *PAPER]) == 0
    summary = capsys.readouterr().out
    assert all(part in summary for part in ("42 of 43", "1 (1 empty)", "1 .dng", "nothing processed"))
    assert invoke(["status", str(out), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    wanted = {
        "complete": True,
        "total": 43,
        "done": 42,
        "failed_by_cause": {"empty": 1},
        "pending": 0,
        "seconds_left": 0,
    }
    assert {name: report[name] for name in wanted} == wanted
    assert report["proposals"] == len(pd.read_parquet(out)) and report["rate"] > 0


@pytest.mark.parametrize(
    ("line", "exit_status", "message"),
    [
        ("run {photos} -o {out} --preset paper --top-k 50 --max-failed 0", 1, "1 of 43 images failed"),
        ("run {photos} -o {out} --preset paper --top-k 50 --upright", 2, "upright was False and is now True"),
        ("run {photos}/empty.jpg -o {new} --preset paper --executor inline", 1, "1 of 1 images failed"),
        ("run {photos}/x.dng -o {new} --preset paper", 2, ".dng files are not supported"),
        ("run {photos} -o {photos} --preset paper", 2, "not empty"),
        ("run {photos} -o {photos}/blank.png --preset paper", 2, "is a file"),
        ("run {photos} -o {photos}/blank.png/out --preset paper", 1, "Not a directory"),
        ("run {photos}", 2, "--output"),
        ("run {photos} -o {new} --topk 3", 2, "--top-k"),
        ("run {photos} -o {new} --top-k 0", 2, "top-k"),
        ("run {photos} -o {new} --workers 0", 2, "workers"),
        ("run {photos} -o {new} --shard-size 0", 2, "shard size"),
        ("run {photos} -o {new} --executor spark", 2, "spark"),
        ("run {photos} -o {new} --weights {new}.json", 2, "weights file"),
        ("run {photos} -o {new} --storage-option hunter2", 2, "KEY=VALUE"),
        ("run {photos} -o {new} --preset paper --address 127.0.0.1:{port}", 1, "No Ray cluster answers"),
        ("run nope://a -o {new} --preset paper", 2, "nope"),
        ("run s3://absent/a -o {new} --preset paper {s3}", 2, "bucket s3://absent does not exist"),
        ("run {photos} -o s3://absent/a --preset paper {s3}", 2, "bucket s3://absent does not exist"),
        ("run {photos} -o s3://b/a --preset paper --storage-option endpoint_url=http://127.0.0.1:{port}", 1, "connect"),
        ("status {photos}", 2, "not the output"),
        ("status {new}", 2, "no run"),
        ("frobnicate", 2, "frobnicate"),
    ],
)
def test_errors_are_one_line(line, exit_status, message, photos, out, tmp_path, s3, capsys, monkeypatch):
    monkeypatch.setattr("oop_dist.executors.on_ray._SECONDS_TO_ANSWER", 0.5)
    line = line.format(photos=photos, out=out, new=tmp_path / "new", port=free_port(), s3=" ".join(s3.flags))
    assert invoke(line.split()) == exit_status
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error and "hunter2" not in error


def test_opencv_that_cannot_load_is_one_line_and_no_failed_row(photos, tmp_path):
    write(tmp_path, {"cv2.py": b"raise ImportError('libGL.so.1: cannot open shared object file', name='cv2')"})
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    command = [*OOP, "run", photos / "coffee.png", "-o", tmp_path / "out"]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stderr.count("\n"), status(tmp_path / "out").pending) == (1, 1, 1)
    assert "libGL" in ended.stderr and "opencv-contrib-python-headless" in ended.stderr


def test_cut_archive_exits_1(tmp_path, capsys):
    write(tmp_path, {"a.tar": kit.tar(kit.shades(3))[:2048]})
    assert invoke(["run", f"{tmp_path}/a.tar", "-o", f"{tmp_path}/out", *PAPER, "--executor", "inline"]) == 1
    assert "a.tar is cut off" in capsys.readouterr().err
    assert not status(tmp_path / "out").complete


def test_storage_option_values():
    pairs = ["anon=True", "secret=123", "s3.client_kwargs.region_name=x=y", "retries=3"]
    nested = {"client_kwargs": {"region_name": "x=y"}}
    assert storage_options(pairs) == {"anon": True, "secret": "123", "s3": nested, "retries": 3}


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_interrupted_run_leaves_no_process_and_resumes(photos, out, tmp_path, stop):
    arguments = ["run", str(photos), "-o", str(tmp_path), *PAPER, "--shard-size", "1", "--workers", "1"]
    reset = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen([*OOP, *arguments], stderr=subprocess.PIPE, text=True, preexec_fn=reset) as driver:
        while not (tmp_path / "_images/shard=000002/images.parquet").exists():
            assert driver.poll() is None
            time.sleep(0.002)
        driver.send_signal(signal.SIGSTOP)
        assert (live := status(tmp_path)).running and live.seconds_left > 0
        workers = psutil.Process(driver.pid).children()
        driver.send_signal(stop)
        driver.send_signal(signal.SIGCONT)
        errors = driver.communicate()[1]  # ends only when the workers have closed it too
    assert workers and "Traceback" not in errors
    assert driver.returncode == (-stop if stop == signal.SIGKILL else 1)
    midway = status(tmp_path)
    assert not midway.complete and midway.total == 43 and midway.pending > 0
    assert (midway.running, midway.seconds_left) == (False, None)
    assert invoke([*arguments, "--executor", "inline"]) == 0
    assert kit.table(tmp_path).drop(columns="shard").equals(kit.table(out).drop(columns="shard"))


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["status", "{out}"]])
def test_quick_commands_import_nothing_heavy(arguments, out):
    command = [sys.executable, "-X", "importtime", *OOP[1:], *(word.format(out=out) for word in arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "cv2", "pandas", "pyarrow", "ray", "torch", "openvino", "s3fs"}
