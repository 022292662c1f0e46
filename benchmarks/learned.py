"""The `learned` preset: how true its scores are, and what each stage adds.

    python -m benchmarks.learned DATA [--ablation]

DATA holds the development sets, as for `benchmarks.recall`.
"""

import argparse
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.datasets import Sample
from benchmarks.recall import SETS, at_budgets
from oop_kernels import Proposals, Proposer, Settings, geometry
from oop_kernels.learned import LearnedStages, layout
from oop_kernels.learned.maps import LearnedMaps
from oop_kernels.learned.seeds import raw_score
from oop_kernels.overlap import iou_matrix
from oop_kernels.zoom.views import View
from oop_workflows.labelled.calibration import first_covers


class WithoutRanker(LearnedStages):
    def rank(self, maps: LearnedMaps, candidates: np.ndarray, view: View) -> Proposals:
        logits = candidates[:, 5:][:, layout.LOGITS]
        return Proposals.from_kernels(candidates[:, :5], raw_score(logits, self.tuning.unlabelled))


class WithoutLocality(LearnedStages):
    def search(self, maps: LearnedMaps, seeds: np.ndarray) -> np.ndarray:
        """The search takes every pixel for the seed's own; the ranker still gets the true queries."""
        blind = np.column_stack([seeds, np.arange(len(seeds), dtype=np.float32)])
        blind[:, layout.QUERY] = np.eye(layout.LANES)[layout.INSIDE] * layout.AFFINITY_REACH
        found = super().search(maps, blind)
        return np.column_stack([found[:, :5], seeds[found[:, -1].astype(int)]])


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
        "No lines or other margins": variant(alternatives=0),
    }
    print(f"AR at 10 / 100 / 1000\n\n| Pipeline | {' | '.join(sets)} |\n{'|---' * (len(sets) + 1)}|")
    for name, proposer in variants.items():
        stats = [datasets.measure(samples, proposer)[0] for samples in sets.values()]
        print(f"| {name} | {' | '.join(at_budgets(one.ar) for one in stats)} |", flush=True)


def print_calibration(sets: dict[str, list[Sample]]) -> None:
    """For each band of scores, the share of its boxes that are the first to cover an object."""
    proposer, edges = Proposer(Settings()), (0.1, 0.3, 0.5, 0.7, 0.9, 1)
    print(f"| Set | {' | '.join(f'{low} to {high}' for low, high in pairwise(edges))} | Error |\n{'|---' * 7}|")
    for name, samples in sets.items():
        scores, hits = [], []
        for rgb, truth in samples:
            found = proposer(rgb)
            overlap = iou_matrix if truth.shape[1] == 5 else geometry.upright_iou_matrix
            scores.append(found.scores)
            hits.append(first_covers(overlap(datasets.shaped_like(truth, found), truth)))
        score, hit = np.concatenate(scores), np.concatenate(hits)
        bands = [(score >= low) & (score < high) for low, high in pairwise(edges)]
        cells = [f"{hit[rows].mean():.2f}" if rows.sum() >= 10 else "" for rows in bands]
        error = sum(abs((score - hit)[rows].sum()) for rows in bands) / np.sum(bands)
        print(f"| `{name}` | {' | '.join(cells)} | {error:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--limit", type=int, help="use only the first N photos of each set")
    parser.add_argument("--ablation", action="store_true", help="measure recall with each stage removed instead")
    arguments = parser.parse_args()
    sets = {name: SETS[name](arguments.data, arguments.limit) for name in arguments.sets}
    (print_ablation if arguments.ablation else print_calibration)(sets)


if __name__ == "__main__":
    main()
