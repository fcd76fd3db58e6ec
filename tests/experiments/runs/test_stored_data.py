"""A started run keeps the splits that it stored, whatever today's rules would deal."""

import pandas as pd
import pytest

from anomexpert import CaseBagDataModule, InputError
from anomexpert.files.storage import write_table
from anomexpert_experiments.runs import stored_data


@pytest.fixture
def sheet(exams, tmp_path):
    table = pd.read_csv(exams)[["case", "image", "label"]]
    table["image"] = f"{exams.parent}/" + table["image"]
    table["Paciente"] = "H70" + (table["case"].str[-2:].astype(int) % 12 + 31).astype(str)
    table.to_csv(tmp_path / "sheet.csv", index=False)
    return tmp_path / "sheet.csv"


def resumed(sheet):
    data = CaseBagDataModule(sheet)
    stored_data.adopt_started_cases(sheet.parent, data)
    stored_data.require_same_data(sheet.parent, stored_data.splits_table(data.cases, data.cache))
    return data.cases


def test_a_run_from_before_its_patients_were_found_keeps_its_splits(sheet):
    data = CaseBagDataModule(sheet)
    table = stored_data.splits_table(data.cases, data.cache)
    assert table["person"].nunique() == table["group"].nunique() == 12
    splits = ["train"] * 16 + ["val"] * 4 + ["test"] * 4
    earlier = table.drop(columns=["person", "group"]).assign(split=splits)
    write_table(sheet.parent / "splits.csv", earlier)
    assert [case.split for case in resumed(sheet)] == splits

    pd.read_csv(sheet).assign(split="train").to_csv(sheet, index=False)
    with pytest.raises(InputError, match="cases with other splits: 4"):
        resumed(sheet)
