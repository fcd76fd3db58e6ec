"""What does not belong is no evidence: another organ, or an impossible clinical value."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from anomexpert.data.cases import Case
from anomexpert.data.variables import Variable
from anomexpert.inference.decision import Prediction
from anomexpert.inference.uncertainty import UNCERTAIN, UNFAMILIAR, Calibration

FOREIGN = "it is far from every training image, and may show another organ"
# A foreign file lies this many times as far out as any held-out image, and as its exam's others.
BEYOND_THE_LIMIT, BEYOND_THE_REST = 1.15, 1.4


def foreign_files(known: Calibration, case: Case, features: Tensor) -> list[Path]:
    """The files to leave out, from the case's (images, width) backbone features.

    An unfamiliar exam keeps them if they are most of it. It is then referred as a whole, and not
    diagnosed from the little that is left.
    """
    if known.farthest_image is None:
        return []
    rows = defaultdict(list)
    for row, image in enumerate(case.images):
        rows[image.file].append(row)
    distances = known.distances(features[of_file] for of_file in rows.values())
    remoteness = (distances - max(known.distance_threshold, known.farthest_image)).exp()
    rest = remoteness[remoteness <= BEYOND_THE_LIMIT]
    if not len(rest):
        return []
    # A new scanner moves all of an exam's images outwards, and so does a limit from few patients.
    are_foreign = remoteness > max(BEYOND_THE_LIMIT, BEYOND_THE_REST * rest.median().item())
    foreign = [file for file, is_foreign in zip(rows, are_foreign, strict=True) if is_foreign]
    return [] if 2 * len(foreign) > len(rows) and known.is_unfamiliar(features) else foreign


def referred_for(prediction: Prediction, finding: str) -> Prediction:
    """The files that were left out would have shown this finding, if any.

    A striking lesion can lie as far out as another organ, and must not vanish with its image.
    """
    if not finding or prediction.refer:
        return prediction
    return replace(prediction, refer=UNCERTAIN, not_ruled_out=(finding,))


def referred_if_impossible(prediction: Prediction, variables: Sequence[Variable]) -> Prediction:
    """The model has seen no such patient, so the case is unfamiliar and gets no diagnosis."""
    names = tuple(v.name for v in variables if v.is_impossible(prediction.case))
    return replace(prediction, refer=UNFAMILIAR, impossible_values=names) if names else prediction
