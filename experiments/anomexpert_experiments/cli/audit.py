"""`anomexpert audit`."""

from argparse import Namespace
from pathlib import Path

from anomexpert.audit.findings import audit
from anomexpert.audit.page import audit_page, summary
from anomexpert.files.folders import claiming, first_unused, require_absent
from anomexpert.files.storage import write_text
from anomexpert_experiments.runs.opening import DataOptions


def main(given: Namespace) -> int:
    page = (given.out or first_unused(Path("runs/audit"))) / "audit.html"
    require_absent(page)
    data = DataOptions.of(given).applied_to({}, {"data.source": given.source})
    found = audit(data)
    with claiming(page.parent):
        require_absent(page)
        write_text(page, audit_page(found, Path(given.source).name, data.cache), holds_ids=True)
    print(f"{summary(found)}\nWritten to {page}")
    return int(bool(found.errors))
