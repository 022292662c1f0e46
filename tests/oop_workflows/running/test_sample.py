"""`--sample`, whose estimate is compared with the real run."""

import json
from pathlib import Path

import numpy as np
import pytest

from oop_dist.runs import sampling
from oop_dist.storage import Storage
from oop_workflows import UnfinishedRunWarning, read_proposals, status
from tests import kit
from tests.kit import found, parquet, png, shades, tar, write

ROWS = {"jpg": [png(shade) for shade in range(10)]}
DATASETS = {
    "files": {f"{folder}/{name}": data for folder in "abc" for name, data in shades(40).items()},
    "tars": {f"{number:02d}.tar": tar(shades(6 + number % 5)) for number in range(20)},
    "mixed": shades(30) | {"a.zip": kit.zipped(shades(40))} | {f"{n}.parquet": parquet(ROWS) for n in range(10)},
}


@pytest.mark.parametrize("kind", DATASETS)
def test_the_estimate_is_near_the_real_run_on_s3(search, oop, s3, kind):
    storage = Storage(s3.options)
    for name, content in DATASETS[kind].items():
        storage.write(f"{s3.url}/in/{name}", content)

    def run(output, *options):
        words = f"{s3.url}/in", "-o", f"{s3.url}/{output}", "--executor", "inline", "--json", "-q", *s3.flags, *options
        return json.loads(oop("run", *words)[1])

    sample = run("sample", "--sample", 20)
    with kit.s3_requests() as requests:
        whole = run("whole")
    size = sum(file.size for file in storage.walk(f"{s3.url}/whole"))
    assert sample["done"] == 20 and sample["estimate"].pop("core_hours") > 0 and whole["estimate"] is None
    real = {"images": whole["total"], "output_bytes": size, "requests": len(requests)}
    assert sample["estimate"] == pytest.approx(real, rel=0.3)


def test_a_sample_is_spread_can_be_read_and_is_never_the_whole(search, oop):
    write(Path("in"), DATASETS["files"] | DATASETS["tars"])
    exit_status, said = search("in", "--sample", 30)
    assert exit_status == 0 and "only a sample" in said and "the whole" in said
    places = {image_id.partition("/")[0] for image_id in found("out")}
    assert set("abc") < places and status("out").archives == 8
    assert (status("out").complete, status("out").sample, status("out").done) == (False, 30, 30)
    with pytest.warns(UnfinishedRunWarning, match="only a sample of 30"):
        assert len(read_proposals("out")) == 30
    assert oop("show", "out", "-o", "all.html")[0] == 0
    assert "nothing processed" in search("in", "--sample", 30)[1]
    for words in ["in"], ["in", "--sample", 31], ["in/a", "--sample", 30]:
        exit_status, said = search(*words)
        assert exit_status == 2 and "sample; use a new output" in said
    assert search("in/a", "--overwrite")[0] == 0 and status("out").complete
    assert "holds a whole run" in search("in", "--sample", 30)[1]


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.parquet"])
def test_only_the_start_of_a_long_archive_is_read(search, monkeypatch, name):
    rng = np.random.default_rng(0)
    files = {f"{number}.png": png(1) + rng.bytes(20_000) for number in range(400)}
    table = parquet({"jpg": list(files.values())}, row_group_size=40)
    write(Path("in"), {name: table if "parquet" in name else tar(files, "w:gz" if "gz" in name else "w")})
    monkeypatch.setattr(sampling, "_BYTES_IN_ALL", 2**21)
    monkeypatch.setattr(sampling, "_LEAST_BYTES_EACH", 0)
    assert json.loads(search("in", "--sample", 10, "--json")[1])["estimate"]["images"] == pytest.approx(400, rel=0.2)
    assert all(int(Path(image_id).stem) < 200 for image_id in found("out"))


def test_a_few_large_files_are_chosen_and_stand_only_for_themselves():
    sizes = [100] * 5000 + [10**7] * 3 + [120] * 5000
    chosen = sampling.spread(sizes, [1] * len(sizes), 50)
    assert len(chosen) == 50 and [chosen[at] for at in range(5000, 5003)] == [1, 1, 1]
    assert sum(chosen.values()) == pytest.approx(len(sizes))
    assert sum(weight for at, weight in chosen.items() if at < 5000) == pytest.approx(5000, rel=0.05)
