import shutil
from pathlib import Path

import pytest

RELEASE = Path(__file__).with_name("5e52109")
STORED_ROOT = "/tmp/anomexpert-release"


@pytest.fixture
def stored(tmp_path):
    """A copy of what the release stored, whose configs name the copy's data."""
    copy = shutil.copytree(RELEASE, tmp_path / "release")
    for config in copy.rglob("*.yaml"):
        text = config.read_text(encoding="utf-8")
        config.write_text(text.replace(STORED_ROOT, str(copy)), encoding="utf-8")
    return copy
