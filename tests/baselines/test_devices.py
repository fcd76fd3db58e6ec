import json
import subprocess
import sys
from pathlib import Path

import pytest

import anomexpert_baselines

pytestmark = pytest.mark.slow


def test_every_method_keeps_its_tensors_on_its_device(exams):
    program = Path(__file__).with_name("pretend_device.py")
    ran = subprocess.run([sys.executable, program, exams], stdout=subprocess.PIPE, check=True)
    outcomes = json.loads(ran.stdout)
    assert "tensors on two devices" in outcomes.pop("ForgetsItsDevice")["error"]
    assert outcomes.keys() == {"AnomExpert", "AnomExpertPlus", *anomexpert_baselines.__all__}
    for method, outcome in outcomes.items():
        assert "error" not in outcome, f"{method}: {outcome['error']}"
        assert outcome["pretend"] == pytest.approx(outcome["cpu"], abs=1e-3), method
