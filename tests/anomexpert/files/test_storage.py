import subprocess
import sys

import pandas as pd
import pytest

from anomexpert.files.storage import read_table, replacing, write_table


def test_tables_keep_their_text_and_hold_no_formula(tmp_path):
    cells = ["=1+1", "'=quoted", "@home", "-x", "-3.5", "007", "NA", "it's", "'", ""]
    write_table(tmp_path / "t.csv", pd.DataFrame({"=head": cells, "n": 1}))
    raw = [line.removesuffix(",1") for line in (tmp_path / "t.csv").read_text().splitlines()]
    assert raw[:6] == ["'=head,n", "'=1+1", "''=quoted", "'@home", "'-x", "-3.5"]
    assert read_table(tmp_path / "t.csv")["=head"].tolist() == cells


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="disk full"), replacing(tmp_path / "file") as partial:
        partial.write_text("ne")
        raise OSError("disk full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_the_checks_before_a_command_load_neither_torch_nor_pandas():
    script = (
        "import sys; from anomexpert.files import folders, sheet_limits, yaml_files; "
        "print('torch' in sys.modules, 'pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"False", b"False"]
