import json
import re

import numpy as np
import pandas as pd
import pytest

import oop_workflows
from oop_kernels import Proposals, UsageError, geometry
from oop_workflows.selection import Best

BOXES = [[50, 50, 90, 30, 0.5], [51, 50, 80, 30, 0.5], [50, 50, 80, 30, -1], [9, 9, 30, 4, 0], [200, 9, 20, 20, 0]]
FOUND = Proposals(np.array(BOXES), geometry.hull(BOXES), np.array([0.9, 0.8, 0.7, 0.6, 0.5]))


@pytest.mark.parametrize(
    ("limits", "ranks"),
    [
        ({}, [0, 1, 2, 3, 4]),
        ({"min_score": 0.7}, [0, 1, 2]),
        ({"nms": 0.5}, [0, 2, 3, 4]),
        ({"nms": 0}, [0, 3, 4]),
        ({"min_size": 20}, [0, 1, 2, 4]),
        ({"max_size": 30}, [3, 4]),
        ({"max_size": 80, "nms": 0.5}, [1, 2, 3, 4]),  # A dropped box suppresses nothing.
        ({"nms": 0, "min_size": 5, "top_k": 2}, [0, 4]),
        ({"nms": 0.5, "min_score": 1}, []),
    ],
)
def test_limits(limits, ranks):
    assert Best(**limits).ranks(FOUND).tolist() == ranks


@pytest.mark.parametrize(
    "limits", [{"nms": 50}, {"nms": np.nan}, {"min_size": -1}, {"max_size": np.nan}, {"min_size": 9, "max_size": 8}]
)
def test_limits_that_make_no_sense_are_refused(limits):
    with pytest.raises(UsageError, match=next(iter(limits)).replace("_", "-")):
        Best(**limits)


def test_every_command_chooses_the_same_boxes(bars, tmp_path, oop):
    limits = {"nms": 0.4, "min_size": 12, "max_size": 140, "top_k": 3}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in limits.items()]
    reader = oop_workflows.read_proposals(bars.output, **limits)
    table = reader.to_pandas()
    expected = sorted(table.score)
    assert table.proposal_rank.max() >= 3 and table.groupby("image_id").size().max() <= 3
    assert sorted(score for found in reader.values() for score in found.scores) == expected
    for command, name, *rest in (
        ("export", "p.csv", "--format=csv"),
        ("crops", "c", "--executor=inline"),
        ("show", "g.html"),
    ):
        assert oop(command, bars.output, "-o", tmp_path / name, *flags, *rest)[0] == 0
    assert sorted(np.float32(pd.read_csv(tmp_path / "p.csv").score.dropna())) == expected
    assert sorted(pd.read_parquet(tmp_path / "c" / "_index").score) == expected
    cards = map(json.loads, re.findall(r'application/json">(.*)</script>', (tmp_path / "g.html").read_text("utf-8")))
    # The gallery holds further boxes, for its slider.
    assert sorted(np.float32([score for card in cards for _, _, score in card.get("boxes", [])[:3]])) == expected


@pytest.mark.parametrize(
    ("flags", "ranks"),
    [
        ("--objects", [0, 2]),
        ("--objects --min-score 0", [0, 2, 3]),
        ("--objects --nms 1", [0, 1, 2]),
        ("--class =car", [1, 2, 3]),
        ("--class =car --class größe<&> --top-k 2", [0, 1]),
        ("--objects --class =car --top-k 1", [2]),  # A box of another class still suppresses.
    ],
)
def test_objects_and_classes(fitted, tmp_path, oop, flags, ranks):
    status, said = oop("export", fitted, "-o", tmp_path / "p.csv", "--format=csv", "--image=a.png", *flags.split())
    assert status == 0 and "default" not in said
    assert pd.read_csv(tmp_path / "p.csv").proposal_rank.tolist() == ranks


def test_what_needs_a_fit_says_so(bars, fitted, tmp_path, oop):
    for run, flag, expected, reason in (
        (fitted, "--class=car", 2, "no class 'car'; choose from '=car'"),
        (bars.output, "--class=car", 2, "`oop fit`"),
        (bars.output, "--objects", 0, "uses the default, --min-score"),
    ):
        status, said = oop("export", run, "-o", tmp_path / "p.csv", "--format=csv", flag)
        assert status == expected and reason in said
