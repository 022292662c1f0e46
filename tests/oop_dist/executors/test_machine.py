import pytest

from oop_dist.executors import machine
from tests.kit import write


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": b"5000"}),
        ("0::/slurm/job_7/step", {"slurm/job_7/memory.max": b"5000", "slurm/job_7/step/memory.max": b"max"}),
        ("4:memory:/job_7\n3:cpu:/", {"memory/job_7/memory.limit_in_bytes": b"5000", "job_8/memory.max": b"9"}),
    ],
)
def test_the_memory_is_that_of_the_container_or_the_slurm_job(tmp_path, monkeypatch, membership, limits):
    monkeypatch.setattr(machine, "_GROUPS", write(tmp_path, limits | {"own": membership.encode()}))
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "own")
    assert machine.memory() == 5000
