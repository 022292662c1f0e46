"""The `learned` preset: what each stage adds, how true its scores are, and how it does on small objects.

    python -m benchmarks.learned DATA

DATA holds the development sets as `voc2007`, `coco`, `dota` and `hit_uav`.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.datasets import Sample
from benchmarks.recall import SETS, at_budgets
from oop_kernels import Proposals, Proposer, Settings, geometry
from oop_kernels.learned import LearnedStages, layout
from oop_kernels.learned.maps import LearnedMaps
from oop_kernels.learned.seeds import raw_score
from oop_kernels.matching import ALL, RecallStats, match
from oop_kernels.suppress import suppress
from oop_workflows import fit
from oop_workflows.labelled.calibration import first_covers

AERIAL = Settings(top_k=150, scale=2, tile=224)


class WithoutRanker(LearnedStages):
    def rank(self, maps: LearnedMaps, candidates: np.ndarray) -> Proposals:
        logits = candidates[:, 5:][:, layout.LOGITS]
        return Proposals.from_kernels(candidates[:, :5], raw_score(logits, self.tuning.unlabelled))


class WithoutLocality(LearnedStages):
    def search(self, maps: LearnedMaps, seeds: np.ndarray) -> np.ndarray:
        """The search takes every pixel for the seed's own; the ranker still gets the true queries."""
        blind = np.column_stack([seeds, np.arange(len(seeds), dtype=np.float32)])
        blind[:, layout.QUERY] = np.eye(layout.LANES)[layout.INSIDE] * layout.AFFINITY_REACH
        found = super().search(maps, blind)
        return np.column_stack([found[:, :5], seeds[found[:, -1].astype(int)]])


class PlainSuppression(LearnedStages):
    def suppress(self, proposals: Proposals, top_k: int) -> Proposals:
        return suppress(proposals, top_k)


def variant(kind: type[LearnedStages] = LearnedStages, **tuning: float) -> Proposer:
    proposer = Proposer(Settings())
    proposer.stages = stages = kind(proposer.settings, None)
    stages.tuning = replace(stages.tuning, **tuning)
    return proposer


def print_ablation(sets: dict[str, list[Sample]]) -> None:
    seeds = variant().stages.tuning.seeds_a_proposal
    variants = {
        "Everything": variant(),
        "No search": variant(rounds=0),
        "No search, twice the seeds": variant(rounds=0, seeds_a_proposal=2 * seeds),
        "Search without the embedding": variant(WithoutLocality),
        "No ranker": variant(WithoutRanker),
        "No second look by the ranker": variant(tightened_again=0),
        "No score for unlabelled objects": variant(unlabelled=0, seed_unlabelled=0),
        "NMS at 0.8 for diverse suppression": variant(PlainSuppression),
    }
    print(f"AR at 10 / 100 / 1000\n\n| Pipeline | {' | '.join(sets)} |\n{'|---' * (len(sets) + 1)}|")
    for name, proposer in variants.items():
        stats = [datasets.measure(samples, proposer)[0] for samples in sets.values()]
        print(f"| {name} | {' | '.join(at_budgets(one.ar) for one in stats)} |", flush=True)


def print_calibration(samples: list[Sample]) -> None:
    proposer, scores, hits = Proposer(Settings()), [], []
    for rgb, truth in samples:
        found = proposer(rgb)
        scores.append(found.scores)
        hits.append(first_covers(geometry.upright_iou_matrix(found.upright, truth)))
    score, hit = np.concatenate(scores), np.concatenate(hits)
    print("\n| Score | Boxes | Mean score | Share that is first to cover an object |\n|---|--:|--:|--:|")
    edges = (0, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 1)
    band = np.digitize(score, edges[1:-1])
    for index in np.unique(band):
        rows = band == index
        means = f"{score[rows].mean():.3f} | {hit[rows].mean():.3f}"
        print(f"| {edges[index]} to {edges[index + 1]} | {rows.sum():,} | {means} |")


def print_small_objects(data: Path) -> None:
    proposer, stats, densities = Proposer(AERIAL), RecallStats.empty(), []
    for rgb, truth in datasets.dota(data / "dota"):
        found = proposer(rgb)
        stats += RecallStats.of(match(truth, found.boxes))
        densities.append(1e6 * len(found) / rgb[..., 0].size)
    print(f"\nDOTA: recall {stats.recall(ALL, 0.5):.3f} at IoU 0.5, at most {max(densities):,.0f} boxes a megapixel")
    with tempfile.TemporaryDirectory() as folder:
        fitted = fit(f"{data}/hit_uav/images/0_*", data / "hit_uav/xml", f"{folder}/day.json", executor="inline").fit
    night = datasets.hit_uav(data / "hit_uav", "1_")
    for name, weights in (
        ("as shipped", None),
        (f"fitted by day (scale {fitted.scale or 'by zoom'})", fitted.to_bytes()),
    ):
        stats, seconds = datasets.measure(night, Proposer(Settings(weights=weights)))
        recall = at_budgets(lambda budget, stats=stats: stats.recall(budget, 0.5))
        print(f"HIT-UAV by night, {name}: recall at 0.5 {recall}, AR {at_budgets(stats.ar)}, {1000 * seconds:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--limit", type=int, help="use only the first N photos of each set")
    arguments = parser.parse_args()
    sets = {title: load(arguments.data, arguments.limit) for title, load in SETS.values()}
    print_ablation(sets)
    print_calibration(sets[SETS["voc"][0]])
    print_small_objects(arguments.data)


if __name__ == "__main__":
    main()
