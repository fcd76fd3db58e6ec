"""A file past a limit is refused by the real command, under a cap on memory and time."""

import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from anomexpert import InputError, SheetFormat
from anomexpert.data.sources import read_source
from anomexpert_experiments.cli import flags, preflight

HEADER = b"case,image,label"
ALIASES = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def check_files(command, arguments):
    preflight.check(command, flags.parse(command, arguments))


def capped_refusal(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (5, 5))
        resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))

    command = [Path(sys.executable).with_name("anomexpert"), *map(str, arguments)]
    result = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2, result.stderr
    return result.stderr


def write_text_sheet(file, start, row, rows):
    file.write_bytes(start + b"\n" + row * rows)
    return file


def write_workbook(file, piece, pieces):
    with (
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/worksheets/sheet1.xml", "w") as part,
    ):
        for _ in range(pieces):
            part.write(piece)
    return file


def write_empty(file, size):
    with file.open("wb") as stream:
        stream.truncate(size)
    return file


WIDE_ROW = b"1," * 999 + b"1\n"
SHEETS = {
    "limit is 500,000,000": (write_empty, "csv", 500_000_001),
    "a line past the limit": (write_empty, "csv", 400_000_000),
    "over 5,000,000 rows": (write_text_sheet, "csv", HEADER, b"a,b,c\n", 5_000_000),
    "limit of 16,384 columns": (write_text_sheet, "tsv", b"Title", b"x\t", 16_385),
    "limit is 50,000,000 cells": (write_text_sheet, "csv", WIDE_ROW, b"a,b,c\n", 50_000),
    "over 50,000,000 cells": (write_text_sheet, "csv", b"Title", WIDE_ROW, 50_001),
    "a row is past the limit": (write_workbook, "xlsx", b"<c/>" * 100_000, 1),
    "over 10,000,000 cells": (write_workbook, "xlsx", b"<row>" + b"<c/>" * 1000, 10_100),
    "unpacks to over": (write_workbook, "xlsx", b" " * 1_000_000, 501),
}


@pytest.mark.parametrize("message", SHEETS)
@pytest.mark.slow
def test_a_sheet_past_a_limit(tmp_path, message):
    write, suffix, *sizes = SHEETS[message]
    sheet = write(tmp_path / f"sheet.{suffix}", *sizes)
    assert message in capped_refusal("audit", sheet)
    with pytest.raises(InputError, match=message):
        read_source(sheet, SheetFormat())
    sheet.unlink()


@pytest.mark.parametrize("command", ["fit", "benchmark"])
@pytest.mark.parametrize("text", ["a: " + "[" * 2000, ALIASES], ids=["deep", "aliases"])
def test_a_config_past_a_limit(tmp_path, command, text):
    (tmp_path / "config.yaml").write_text(text)
    assert "the limit is" in capped_refusal(command, f"--config={tmp_path / 'config.yaml'}")


def test_a_sheet_that_a_studys_base_names_is_checked_unless_it_is_overridden(tmp_path):
    sheet = write_empty(tmp_path / "sheet.csv", 500_000_001)
    (tmp_path / "base.yaml").write_text(f"data: {{source: {sheet}}}")
    (tmp_path / "study.yaml").write_text("base: [strong, base.yaml]")
    arguments = ["--config", str(tmp_path / "study.yaml")]
    assert "sheet's limit" in capped_refusal("benchmark", *arguments)
    check_files("benchmark", [*arguments, "--data.source", "phantom"])


def test_the_padding_of_a_spreadsheet_counts_for_nothing(tmp_path):
    (tmp_path / "1.png").touch()
    rows = b"a,1.png,A" + b"," * 16_000 + b"\n"
    sheet = write_text_sheet(tmp_path / "sheet.csv", HEADER + b"," * 16_000, rows, 3_200)
    check_files("audit", [str(sheet)])
    write_text_sheet(sheet, HEADER + b"," * 16_000, rows, 2)
    assert len(read_source(sheet, SheetFormat()).sound_cases()) == 1


def test_a_dataframe_has_the_limits_of_a_sheet():
    with pytest.raises(InputError, match="more than 5,000,000 rows"):
        read_source(pd.DataFrame(index=range(5_000_001)), SheetFormat())
