"""`anomexpert audit`."""

from pathlib import Path

from anomexpert.audit.findings import audit
from anomexpert.audit.page import audit_page, summary
from anomexpert.errors import require
from anomexpert.files.folders import claiming, first_unused
from anomexpert.files.storage import write_text
from anomexpert_experiments.cli import options, parsers
from anomexpert_experiments.runs.opening import DataOptions


def main(arguments: list[str]) -> int:
    given, told = options.parse(parsers.audit(), arguments)
    page = (given.out or first_unused(Path("runs/audit"))) / "audit.html"
    taken = f"{page} exists, and is left as it is. Choose another --out."
    require(not page.exists(), taken)
    data = DataOptions(told.configs, [*told.overrides, f"--data.source={given.source}"]).applied_to(
        {}
    )
    found = audit(data)
    with claiming(page.parent):
        require(not page.exists(), taken)
        write_text(page, audit_page(found, Path(given.source).name, data.cache))
    print(f"{summary(found)}\nWritten to {page}")
    return int(bool(found.errors))
