"""A page for each case, and the index that leads to them."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from pathlib import Path

from tqdm import tqdm

from anomexpert.data.cases import Cohort
from anomexpert.data.images.cache import ImageCache
from anomexpert.explain.case_page import case_page
from anomexpert.explain.verdict import (
    confidence_in_words,
    exam_cautions,
    model_cautions,
    verdict,
)
from anomexpert.files.storage import safe_name, write_text
from anomexpert.inference.decision import Prediction
from anomexpert.inference.uncertainty import UNFAMILIAR
from anomexpert.module import CaseClassifier
from anomexpert.pages import render
from anomexpert.pages.tables import Cell, TextTable


def write_case_pages(
    model: CaseClassifier,
    predictions: Sequence[Prediction],
    cohort: Cohort,
    cache: ImageCache,
    out: Path,
    only: Container[str] | None = None,
) -> dict[str, str]:
    """Write `index.html` and `cases/`, and return each case's page, by its id."""
    skipped = defaultdict(list)
    for file in cohort.skipped:
        skipped[file.case].append(file)
    pages = {}
    progress = tqdm(predictions, "Writing pages", disable=None, leave=False, delay=1)
    for number, prediction in enumerate(progress, 1):
        if only is None or prediction.case.id in only:
            case = prediction.case.id
            pages[case] = f"cases/{number}-{safe_name(case)}.html"
            write_text(out / pages[case], case_page(model, prediction, cache, skipped[case]))

    referred, others = ([p for p in predictions if bool(p.refer) == to] for to in (True, False))
    groups = {"To refer": referred, "Not referred": others}
    index = render(
        __package__,
        "index.html",
        count=len(predictions),
        referred=len(referred),
        answers=Counter(verdict(model, p).answer for p in others).most_common(),
        incomplete=sum(bool(exam_cautions(model, p.case)) for p in predictions),
        tables=[cases_table(title, model, rows, pages) for title, rows in groups.items() if rows],
        without_page=len(predictions) - len(pages),
        cohort=cohort,
        cautions=model_cautions(model),
        synthetic=model.provenance.trained_on_synthetic,
    )
    write_text(out / "index.html", index)
    return pages


def cases_table(
    title: str, model: CaseClassifier, predictions: Sequence[Prediction], pages: dict[str, str]
) -> TextTable:
    """Without the columns that no case fills."""

    def cells(prediction: Prediction) -> dict[str, Cell]:
        case, task = prediction.case, model.diagnostic_task
        has_answer = prediction.refer != UNFAMILIAR
        answer = task.label_in_words(prediction.predicted) if has_answer else "no diagnosis"
        is_wrong = has_answer and case.label not in ("", prediction.predicted)
        remarks = ["differs from the label"] if is_wrong else []
        if exam_cautions(model, case):
            remarks.append("may be incomplete")
        decision = prediction.decision if has_answer else None
        texts = {
            "Source": case.whereabouts,
            "Refer": prediction.refer,
            "Prediction": answer,
            "Confidence": confidence_in_words(prediction.confidence) if has_answer else "",
            "Operating point": f"{decision.result} for {decision.condition}" if decision else "",
            "Label": task.label_in_words(case.label),
            "Images": str(len(case.images)),
            "Remark": "; ".join(remarks),
        }
        link = Cell(case.name, link=pages.get(case.id, ""))
        return {"Case": link} | {name: Cell(text) for name, text in texts.items()}

    rows = list(map(cells, predictions))
    header = [name for name in rows[0] if any(row[name].text for row in rows)]
    return TextTable(title, header, [[row[name] for name in header] for row in rows])
