import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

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


def test_the_commands_of_the_default_recipe_run_on_it(exams, make_exams, tmp_path):
    site = make_exams(tmp_path / "site")
    rows = pd.read_csv(site).drop(columns="scan")
    rows.assign(case="other-" + rows["case"]).to_csv(site, index=False)
    for file in site.parent.glob("*/*.png"):
        Image.fromarray(np.roll(Image.open(file), 7, axis=0)).save(file)
    program = Path(__file__).with_name("pretend_device.py")
    command = [sys.executable, program, exams, tmp_path]
    ran = subprocess.run(command, stdout=subprocess.PIPE, check=True, text=True)
    devices = json.loads(ran.stdout.splitlines()[-1])
    assert all("pretend" in devices[name] for name in devices.keys() - {"export"}), devices
    for pair in (("plain", "cpu"), ("run", "cpu-test"), ("test", "cpu-test")):
        found, expected = (pd.read_csv(tmp_path / n / "predictions.csv")["p_spot"] for n in pair)
        assert found.tolist() == pytest.approx(expected.tolist(), abs=1e-2), pair
