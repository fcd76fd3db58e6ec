import shutil
from pathlib import Path

import pandas as pd
import pytest

STORED_ROOT = "/tmp/anomexpert-release"


@pytest.fixture
def copy_of(tmp_path):
    """A copy of what a release stored, whose configs name the copy's data."""

    def copied(release):
        copy = shutil.copytree(Path(__file__).with_name(release), tmp_path / "release")
        for config in [*copy.rglob("*.yaml"), *copy.rglob("study.json")]:
            text = config.read_text(encoding="utf-8")
            config.write_text(text.replace(STORED_ROOT, str(copy)), encoding="utf-8")
        return copy

    return copied


@pytest.fixture(scope="session")
def assert_same_table():
    """The second file's columns must be in the first, with the same values, but for intervals.

    Where an operating point disagreed with `predicted`, that now follows it. With `refitted`, the
    decision rule was fitted today, and only what comes before it must be the same. A few rows may
    differ by up to `worst`, but most must agree to 1e-5.
    """

    def check(found, expected, ignoring=(), refitted=False, worst=1e-5):
        old = pd.read_csv(expected).drop(columns=list(ignoring))
        old = old.drop(columns=old.filter(regex="(^|_)(low|high)$|^p(_holm)?$").columns)
        if "measure" in old:
            old = old[~old["measure"].str.startswith("predicted_")]
        names = {"positive": "spot", "negative": "clear"}  # The classes of the first two releases.
        if "operating_decision" in old and old["predicted"].isin(names.values()).all():
            old["predicted"] = old["operating_decision"].map(names)
        if refitted:
            rule = "calibrated_|operating_|refer$" + "|predicted$" * ("operating_score" in old)
            old = old.drop(columns=old.filter(regex=f"^({rule})").columns)
        # A description of the protocol is written anew, and no longer has a word in capitals.
        old = old.replace("RANDOM weights", "random weights", regex=True)
        new = pd.read_csv(found)[old.columns]
        pd.testing.assert_frame_equal(new, old, atol=worst, rtol=0)
        differences = (new.select_dtypes("float") - old.select_dtypes("float")).abs()
        assert not (differences.median() > 1e-5).any()

    return check
