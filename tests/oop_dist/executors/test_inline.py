"""The one rule for working in the calling process."""

import pytest

from oop_dist.executors import Execution

CLUSTER = Execution(address="tcp://127.0.0.1:9")


@pytest.mark.parametrize(
    ("asked", "files", "job", "kind"),
    [
        (Execution(), ["photos", "s3://bucket/out"], {}, "local"),
        (Execution(), ["photos", "memory://out"], {}, "inline"),
        (Execution("local", workers=2), ["memory://photos"], {}, "inline"),
        (CLUSTER, ["memory://photos"], {}, "inline"),
        (Execution(), [], {"is_brief": True}, "inline"),
        (Execution(workers=2), [], {"is_brief": True}, "local"),
        (Execution("local"), [], {"is_brief": True}, "local"),
        (CLUSTER, [], {"is_brief": True}, "dask"),
        (CLUSTER, [], {"is_on_this_machine": True}, "inline"),
        (Execution("dask"), [], {"is_on_this_machine": True}, "dask"),
    ],
)
def test_a_job_is_inline_if_workers_cannot_see_it_or_are_not_worth_starting(asked, files, job, kind):
    assert asked.suited_to(*files, **job).kind == kind
