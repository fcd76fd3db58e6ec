"""A user's own DataLoader of `CaseBatch`es."""

import pytest
import torch
from lightning import LightningDataModule
from sklearn.metrics import f1_score
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader

from anomexpert import AnomExpert, CaseBatch, EncoderConfig, InputError

PIXELS = torch.randint(
    256, (12, 2, 3, 8, 8), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
)
LABELS = [0, 0, 0, 1] * 3


def joined(numbers):
    labels = torch.tensor([LABELS[number] for number in numbers])
    ids = tuple(f"case {number}" for number in numbers)
    return CaseBatch(PIXELS[numbers].flatten(0, 1), (2,) * len(numbers), labels, case_ids=ids)


def loader(numbers, **options):
    return DataLoader(list(numbers), batch_size=3, collate_fn=joined, **options)


class OwnData(LightningDataModule):
    def train_dataloader(self):
        return loader(range(8), shuffle=True)


def new_model(**arguments):
    """Its features are an image's mean red, green and blue."""
    means = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    encoder = EncoderConfig(network=means, image_size=8, frozen=True, mean=[0] * 3, std=[1] * 3)
    return AnomExpert(class_names=["common", "rare"], encoder=encoder, **arguments)


@pytest.mark.filterwarnings("ignore:You defined a `validation_step`")
@pytest.mark.parametrize("data", [loader(range(8), shuffle=True), OwnData()])
def test_class_weights_and_the_neck_follow_the_training_cases(stock_trainer, data):
    model = new_model(class_weighted=True)
    stock_trainer().fit(model, data)
    colours = PIXELS[:8].flatten(0, 1).float().mean(dim=(2, 3)) / 255
    assert model.class_weights.tolist() == pytest.approx([8 / (2 * 6), 8 / (2 * 2)])
    assert_close(model.encoder.neck.mean, colours.mean(dim=0))
    assert_close(model.encoder.neck.std, colours.std(dim=0, correction=0))


def test_a_loader_that_can_be_read_only_once_is_refused(stock_trainer):
    with pytest.raises(InputError, match="the neck's standardisation need"):
        stock_trainer().fit(new_model(), iter(loader(range(8))))


def test_all_four_verbs_work_and_agree(stock_trainer):
    model, trainer, held_out = new_model(), stock_trainer(2), loader(range(8, 12))
    trainer.fit(model, loader(range(8)), held_out)
    predictions = [one for batch in trainer.predict(model, held_out) for one in batch]
    assert [one.case.id for one in predictions] == ["case 8", "case 9", "case 10", "case 11"]
    with torch.no_grad():
        logits = model.eval()(joined([8, 9, 10, 11])).logits
    intercepts = torch.tensor(model.calibration.intercepts)
    tempered = (logits / model.calibration.temperature + intercepts).softmax(dim=1)
    assert [one.calibrated["rare"] for one in predictions] == pytest.approx(
        tempered[:, 1].tolist(), abs=1e-5
    )
    expected = f1_score(LABELS[8:], logits.argmax(dim=1), average="macro")
    assert trainer.test(model, held_out, verbose=False)[0]["test/f1"] == pytest.approx(expected)
    assert trainer.validate(model, held_out, verbose=False)[0]["val/f1"] == pytest.approx(expected)


def test_a_model_trained_without_validation_says_that_it_cannot_refer(stock_trainer):
    model, trainer = new_model(), stock_trainer(limit_val_batches=0)
    trainer.fit(model, loader(range(8)))
    ((prediction,),) = trainer.predict(model, loader([8]))
    assert (prediction.refer, prediction.calibrated) == ("uncalibrated", {})
