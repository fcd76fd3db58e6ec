"""What a model reads from its training data before the first epoch."""

import numpy as np
import pandas as pd
import torch
from PIL import Image

from anomexpert import CaseBagDataModule, CaseBatch, EncoderConfig
from anomexpert.encoders.readout import Readout
from anomexpert.training import data as training_data
from anomexpert.training import sample
from anomexpert_baselines import MeanNetMIL

READOUT = Readout([0], ["whole", "learned"])
ENCODER = EncoderConfig("test_vit", "random", 32, frozen=True, neck_width=4, readout=READOUT)


def test_the_neck_is_standardised_on_the_fitted_read_out_of_a_users_loader(stock_trainer):
    torch.manual_seed(0)
    labels, pixels = torch.arange(16) % 2, torch.randint(60, (16, 1, 32, 32)).byte()
    pixels[labels == 1, :, :16, :16] = 255
    loader = torch.utils.data.DataLoader([CaseBatch(pixels, (1,) * 16, labels)], batch_size=None)
    model = MeanNetMIL(class_names=["normal", "spot"], encoder=ENCODER, class_weighted=True)
    stock_trainer().fit(model, loader)
    encoder = model.eval().encoder
    assert encoder.localiser.is_fitted
    expected = encoder.backbone_features(pixels)[:, : encoder.read_width].mean(dim=0)
    torch.testing.assert_close(encoder.neck.mean, expected, atol=1e-3, rtol=1e-3)


def test_a_huge_exam_does_not_crowd_the_others_out_of_the_sample(tmp_path, monkeypatch):
    for module in (sample, training_data):
        monkeypatch.setattr(module, "MOST_IMAGES", 20)
    random, rows = np.random.default_rng(0), []
    for number, case in enumerate([0] * 21 + list(range(1, 13))):
        Image.fromarray(random.integers(256, size=(32, 32), dtype=np.uint8)).save(
            tmp_path / f"{number}.png"
        )
        rows.append((f"c{case}", f"{number}.png", "ab"[case % 2], "val" if case > 10 else "train"))
    table = pd.DataFrame(rows, columns=["case", "image", "label", "split"])
    table.to_csv(tmp_path / "exams.csv", index=False)
    data = CaseBagDataModule(tmp_path / "exams.csv")
    model = MeanNetMIL(class_names=["a", "b"], encoder=ENCODER)
    for data.seed in range(3):
        assert list(map(len, training_data.OurData(data, model).sample.bags)) == [1] * 10
