"""`anomexpert audit`."""

from argparse import Namespace
from pathlib import Path

from anomexpert.audit.copies import COPIES_FILE, pairs_table
from anomexpert.audit.findings import audit
from anomexpert.audit.page import audit_page, summary
from anomexpert.files.folders import claiming, first_unused, require_absent
from anomexpert.files.storage import write_table, write_text
from anomexpert_experiments.runs.opening import DataOptions


def main(given: Namespace) -> int:
    out = given.out or first_unused(Path("runs/audit"))
    page, pairs = out / "audit.html", out / COPIES_FILE
    for file in (page, pairs):
        require_absent(file)
    data = DataOptions.of(given).applied_to({}, {"data.source": given.source})
    found = audit(data)
    with claiming(out):
        require_absent(page)
        write_text(page, audit_page(found, Path(given.source).name, data.cache), holds_ids=True)
        if found.copies:
            write_table(pairs, pairs_table(found.copies))
    print(f"{summary(found)}\nWritten to {page}")
    if found.copies:
        print(f"The pairs of copies are in {pairs}")
    return int(bool(found.errors))
