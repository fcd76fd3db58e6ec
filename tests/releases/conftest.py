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
    decision rule was fitted today, and only what comes before it must be the same.
    """

    def check(found, expected, ignoring=(), refitted=False):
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
        pd.testing.assert_frame_equal(pd.read_csv(found)[old.columns], old, atol=1e-5, rtol=0)

    return check
