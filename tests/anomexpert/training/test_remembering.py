from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from anomexpert.encoders.memory import Memory, UsualPlanes, gaps_at_nearest_images
from anomexpert.inference.fitting import HeldOut, fit_decision
from anomexpert.tasks import TargetFormat, task_for
from anomexpert.training.localising import PatchCases
from anomexpert.training.remembering import fill_memory
from anomexpert.training.usual_planes import find_usual_planes


def remembered(images, patients):
    memory, cases = Memory(), PatchCases([1] * len(images), lambda case, _: images[case])
    fill_memory(memory, cases, list(map(str, patients)), torch.Generator().manual_seed(0))
    return memory


def noise(images):
    return torch.randn(images, 64, 16, generator=torch.Generator().manual_seed(1))


def test_novelty_is_the_smoothed_distance_to_the_nearest_centre():
    memory, new = remembered(noise(30), range(30)), noise(1)
    new[0, 27] += 9
    points = (new[0] - memory.mean) @ memory.whitening
    distances = cdist(points, memory.centres).min(axis=1).reshape(8, 8)
    rows, columns = np.indices((8, 8))
    weights = np.exp(-((rows - 3) ** 2 + (columns - 3) ** 2) / 2)
    assert memory(new).argmax() == 27
    assert memory(new).max() == pytest.approx(np.average(distances, weights=weights), rel=1e-4)
    assert memory(noise(30)).mean() == pytest.approx(1, abs=0.01)


def test_the_memory_does_not_grow_with_the_cohort():
    sizes = [len(remembered(noise(n), range(n)).centres) for n in (300, 3000)]
    assert 200 < min(sizes) <= max(sizes) <= 256


@pytest.mark.parametrize(("owners", "is_kept"), [(1, False), (2, False), (8, True)])
def test_what_few_patients_show_is_not_remembered(owners, is_kept):
    images, mark = noise(40), torch.full((16,), 8.0)
    images[:8, :32] = mark
    memory = remembered(images, [number % owners for number in range(8)] + [*range(8, 40)])
    rebuilt = memory.centres @ memory.whitening.inverse() + memory.mean
    assert ((rebuilt - mark).norm(dim=1).min() < mark.norm() / 4) == is_kept


def test_no_centre_is_one_patch_and_two_patients_leave_no_memory():
    images = noise(6)
    memory = remembered(images, range(6))
    points = (images.flatten(0, 1) - memory.mean) @ memory.whitening
    assert cdist(points, memory.centres).min() > 0.3
    assert remembered(images, [0, 1] * 3).state_dict() == {}


def planes_of(shown, patients):
    """`shown` is each exam's planes. Gives what is remembered, and the exams."""
    random = torch.Generator().manual_seed(0)
    looks = 3 * torch.randn(10, 16, generator=random)
    bags = [looks[planes] + torch.randn(len(planes), 16, generator=random) for planes in shown]
    found = UsualPlanes()
    find_usual_planes(found, bags, torch.linspace(1, 2, len(bags)), list(map(str, patients)))
    return found, bags


def test_only_planes_of_most_exams_count_and_their_gaps_have_the_patches_scale():
    shown = [[*range(7), 7 + case % 3] for case in range(60)]
    planes, bags = planes_of(shown, range(60))
    assert len(planes.centres) == 7
    gaps = np.array([planes(bag).numpy().min(axis=0).max() for bag in bags])
    assert (gaps.mean(), gaps.std()) == pytest.approx((1.5, np.linspace(1, 2, 60).std()), abs=1e-3)
    assert gaps_at_nearest_images(planes(bags[0][:7])[None]).sum() == pytest.approx(gaps[0])
    assert gaps_at_nearest_images(planes(bags[0][1:])[None]).sum() > 2 * gaps.max()


def test_single_images_and_few_patients_leave_no_planes():
    assert not planes_of([[max(0, case % 20 - 10)] for case in range(200)], range(200))[0].is_filled
    assert not planes_of([list(range(10))] * 27, [*range(9)] * 3)[0].is_filled


def test_the_gap_stands_at_the_nearest_image_and_copies_share_it():
    distances = torch.tensor([[[1.0, 9], [7, 4], [8, 6]], [[1, 9], [7, 4], [7, 4]]])
    assert gaps_at_nearest_images(distances).tolist() == [[0, 4, 0], [0, 2, 2]]


def test_both_thresholds_keep_their_specificity_on_new_normal_cases():
    """The scores are uniform, so a threshold's specificity is the threshold itself."""
    random, patients = np.random.default_rng(0), list(map(str, range(59)))
    novelty = task_for(TargetFormat("novelty"), ["abnormal", "Normal"])
    supervised = task_for(TargetFormat(), ["cyst", "Normal"])
    grid = torch.linspace(1e-4, 1 - 1e-4, 2000).double()
    logits = novelty.logits_of(torch.stack([grid, 1 - grid], dim=1))
    reached, limits = [], []
    for scores in random.random((200, 59)):
        held_out = HeldOut(torch.tensor(np.c_[scores, 1 - scores]).log(), ["Normal"] * 59, patients)
        rule = fit_decision(novelty, held_out)
        reached.append(rule.apply(novelty, logits).predicted.double().mean().item())
        held_out = replace(held_out, novelty=torch.tensor(scores))
        limits.append(fit_decision(supervised, held_out).novelty_limit.threshold)
    assert 0.8 <= np.mean(np.array(reached) >= 0.9) < 0.95
    assert np.mean(limits) == pytest.approx(0.95, abs=0.006)
