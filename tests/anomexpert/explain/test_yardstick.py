"""k-means as the yardstick of the prototypes."""

from pathlib import Path

import torch

from anomexpert.data.cases import Case, Image
from anomexpert.explain import scores

PLANES = ("brain", "heart", "femur")


def test_a_large_cohort_is_clustered_by_a_sample_of_all_its_parts(monkeypatch):
    # The cases are sorted by plane, so the leading ones would show only one.
    cases = [
        Case(f"{n}", tuple(Image(Path(f"{n}-{i}"), plane=PLANES[n // 20]) for i in range(5)), "")
        for n in range(60)
    ]

    def read(case):
        return torch.eye(3)[[int(case.id) // 20] * 5]

    sizes, kmeans = [], scores.vq.kmeans2

    def counting(points, *arguments, **options):
        sizes.append(len(points))
        return kmeans(points, *arguments, **options)

    monkeypatch.setattr(scores, "MOST_IMAGES", 40)
    monkeypatch.setattr(scores.vq, "kmeans2", counting)
    assert scores.kmeans_plane_metrics(cases, cases, read, 3)["plane_accuracy"] == 1
    assert sizes == [40]
