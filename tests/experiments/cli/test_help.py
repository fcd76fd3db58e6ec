import subprocess
import sys

import pytest

from anomexpert_experiments.cli import COMMANDS


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_imports_nothing_heavy(command):
    code = (
        "import atexit, sys, anomexpert_experiments.cli as cli; "
        "atexit.register(lambda: print(*sys.modules)); cli.main()"
    )
    call = [sys.executable, "-c", code, *command.split(), "--help"]
    printed = subprocess.run(call, capture_output=True, text=True, check=True).stdout
    assert printed.startswith(f"usage: anomexpert {command}")
    assert "argparse" in printed.split()
    assert not {"torch", "numpy", "pandas"} & set(printed.split())
