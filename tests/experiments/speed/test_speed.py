import pandas as pd

from anomexpert import EncoderConfig
from anomexpert_experiments.speed import large_bags, pixels, race, scale


def test_every_row_is_measured_at_toy_size(cli, exams, tiny, tmp_path, monkeypatch):
    for name, value in {"VIT_TINY": "test_vit", "VIT_SMALL": "test_vit", "USUAL_CASE": 2}.items():
        monkeypatch.setattr(pixels, name, value)
    for module in (large_bags, pixels, scale):
        monkeypatch.setattr(module, "with_peak_memory", lambda work, *given: (work(*given), 7))
    monkeypatch.setattr(pixels, "LARGEST_CASE", 2)
    monkeypatch.setattr(large_bags, "SIZES", (2, 20))
    monkeypatch.setattr(scale, "CASES", 30)
    monkeypatch.setattr(scale, "CLASS_NAMES", ["a", "b"])
    monkeypatch.setattr(scale, "FEW_CASES", 20)
    monkeypatch.setattr(scale, "EPOCHS", 1)
    monkeypatch.setattr(race, "PLAIN_ENCODER", EncoderConfig("test_resnet", "random", 32))
    monkeypatch.setattr(race, "PLAIN_EPOCHS", 1)
    monkeypatch.setattr(race, "CHALLENGER", tiny)
    cli("speed", "--exams", exams, "--out", tmp_path / "speed.csv")

    table = pd.read_csv(tmp_path / "speed.csv")
    assert len(table) == 12 and (table["measured"] > 0).all()
    for row in table.itertuples():
        limit = float(row.target[2:])
        assert row.met == (row.measured >= limit if row.target[0] == "≥" else row.measured <= limit)
