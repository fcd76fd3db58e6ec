import os
import re
import resource
import shutil
import subprocess
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace

# Before the imports, since libraries read these when they are imported.
os.environ["WANDB_MODE"] = "offline"
os.environ["HF_HUB_OFFLINE"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# The tests run side by side, and so do the commands that they start.
os.environ["OMP_NUM_THREADS"] = "1"

from anomexpert_experiments.processor import lasting_objects

with lasting_objects():
    import lightning
    import numpy as np
    import pandas as pd
    import pytest
    import torch
    from PIL import Image

    from anomexpert.files.storage import printable
    from anomexpert_experiments.cli import main

torch.set_num_threads(1)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with lasting_objects():
        return (yield)


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("settings"))


@pytest.fixture(scope="session")
def reference_values():
    """The formula u(k) that the reference outputs were computed from, for a given shape."""

    def values(*shape):
        count = torch.Size(shape).numel()
        index = torch.arange(count)
        return (((31 * index**2 + 17 * index + count) % 1009) / 1009 - 0.5).reshape(shape)

    return values


@pytest.fixture(scope="session")
def text_encoder(tmp_path_factory):
    """The folder of a tiny BERT with random weights."""
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tmp_path_factory.mktemp("bert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "normal", "heart", "skull", "gap"]
    BertTokenizer({word: index for index, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    BertModel(BertConfig(vocab_size=9, num_hidden_layers=1, **sizes)).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def make_exams():
    """Writes 24 small exams and their sheet. In class `spot`, the `heart` images have a spot."""

    def write(folder, labels=("clear", "spot")):
        random = np.random.default_rng(0)
        rows = []
        for number in range(24):
            case, finding = f"secret{number:02d}", number % 2
            (folder / case).mkdir(parents=True)
            for index in range(2 + number % 5):
                pixels = random.integers(0, 90, (40, 48), dtype=np.uint8)
                if index % 2:
                    pixels[:, :12] += 120
                elif finding:
                    pixels[12:28, 20:36] += 25 + 5 * number
                Image.fromarray(pixels).save(folder / case / f"{index}.png")
                plane = "femur" if index % 2 else "heart"
                site = ("north", "south", "west")[number // 2 % 3]
                rows.append(
                    (case, f"{case}/{index}.png", labels[finding], plane, site, 202400018 + number)
                )
        columns = ["case", "image", "label", "plane", "site", "scan"]
        pd.DataFrame(rows, columns=columns).to_csv(folder / "exams.csv", index=False)
        return folder / "exams.csv"

    return write


@pytest.fixture(scope="session")
def exams(make_exams, tmp_path_factory):
    """Shared between tests, so not to be changed."""
    return make_exams(tmp_path_factory.mktemp("exams"))


@pytest.fixture(scope="session")
def program():
    """A program's path. Without it a test is skipped, but never in CI."""

    def find(name):
        path = shutil.which(name)
        if path is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return path

    return find


@pytest.fixture
def open_page(program):
    """Opens a file in Chromium. It may load only a report's scans, and all its images must show."""
    from playwright.sync_api import sync_playwright

    def visit(file):
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        allowed = ("data:", f"{file.with_name('examples').as_uri()}/")
        assert [url for url in requests if not url.startswith(allowed)] == [file.as_uri()]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        yield visit
        browser.close()


# What a reader would lose in the present window: each fault as a sentence.
LAYOUT_FAULTS = """() => {
  const faults = [], width = document.documentElement.clientWidth;
  if (document.documentElement.scrollWidth > width) faults.push("the page scrolls sideways");
  for (const cell of document.querySelectorAll("th, td")) {
    const frame = (cell.closest(".scroll") ?? document.body).getBoundingClientRect();
    if (cell.getBoundingClientRect().right > frame.right + 1) faults.push(`cut: ${cell.innerText}`);
  }
  for (const chart of document.querySelectorAll("img[src^='data:image/svg']")) {
    const drawing = atob(chart.src.split(",")[1]);
    const scale = chart.clientWidth / drawing.match(/viewBox="0 0 ([0-9.]+)/)[1];
    const fonts = [...drawing.matchAll(/font(?:-size)?:[^;"]*?([0-9.]+)px/g)];
    const sizes = fonts.map(font => font[1] * scale);
    if (!sizes.length || Math.min(...sizes) < 9) faults.push(`small text: ${chart.alt}`);
  }
  return faults;
}"""
PHONE, LAPTOP, A4_TEXT = 390, 1366, 703


@pytest.fixture
def read_page(open_page, program, tmp_path_factory):
    """`open_page`, for a page that must lose nothing on a phone, on a laptop or printed on A4."""

    def letters(text):
        return Counter(character for character in text if character.isalnum())

    def check(file):
        page = open_page(file)
        for medium, width in (("screen", PHONE), ("print", A4_TEXT), ("screen", LAPTOP)):
            page.emulate_media(media=medium)
            page.set_viewport_size({"width": width, "height": 768})
            assert page.evaluate(LAYOUT_FAULTS) == [], f"{medium} at {width} px"
        page.emulate_media(media="null")
        printed = tmp_path_factory.mktemp("print") / "page.pdf"
        page.pdf(path=printed, format="A4")
        on_paper = subprocess.check_output([program("pdftotext"), "-raw", printed, "-"], text=True)
        cells = "".join(page.locator("td").all_text_contents())
        assert not letters(cells.encode("ascii", "ignore").decode()) - letters(on_paper)
        page.printed = printed
        return page

    return check


@pytest.fixture(scope="session")
def read_conclusion():
    """The paragraphs that open a report's page. Word and LaTeX must have each of them too."""
    import docx
    from bs4 import BeautifulSoup

    def letters(text):
        return "".join(filter(str.isalnum, text))

    def read(folder):
        page = BeautifulSoup((folder / "report.html").read_text(), "html.parser")
        paragraphs = [p.text for p in page.select(".lead > p, #cautions p")]
        assert len(page.select(".sentence")) == 3
        assert all("Next: " in caution.text for caution in page.select("#cautions p"))
        in_word = [p.text for p in docx.Document(folder / "report/tables.docx").paragraphs]
        assert in_word[1 : in_word.index("Results")] == paragraphs
        in_latex = letters(re.sub(r"\\[a-z]+", "", (folder / "report/tables.tex").read_text()))
        assert all(letters(paragraph) in in_latex for paragraph in paragraphs)
        return paragraphs

    return read


@pytest.fixture(scope="session")
def write_dicom():
    import pydicom

    def write(file, pixels, colours="MONOCHROME2", bits=8, **tags):
        dataset = pydicom.Dataset()
        dataset.SOPClassUID = pydicom.uid.UltrasoundImageStorage
        dataset.set_pixel_data(pixels, colours, bits)
        dataset.update(tags)
        file.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(file, enforce_file_format=True)
        return file

    return write


@pytest.fixture(scope="session")
def cli():
    def succeed(*arguments):
        assert main([str(argument) for argument in arguments]) == 0

    return succeed


@pytest.fixture
def refusal(capsys):
    """The message with which a command refuses."""

    def message(*arguments):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == 2
        error = capsys.readouterr().err
        assert "Traceback" not in error
        return error[error.index("error: ") :]

    return message


@pytest.fixture
def keeping_all_images(monkeypatch):
    """`predict` reads every image, as scoring does. The brightest spots pass for another organ."""
    monkeypatch.setattr("anomexpert.inference.predictor.foreign_files", lambda *_: [])


@pytest.fixture(scope="session")
def recalibrate():
    """Changes these fields of a model's calibration."""

    def change(model, **fields):
        calibration = replace(model.calibration, **fields)
        model.decision_rule = replace(model.decision_rule, calibration=calibration)

    return change


@pytest.fixture(scope="session")
def stock_trainer():
    """Lightning's own Trainer on the CPU, which prints and writes nothing."""
    quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")

    def make(epochs=1, **options):
        defaults = dict.fromkeys(quiet, False) | {"accelerator": "cpu", "max_epochs": epochs}
        return lightning.Trainer(**defaults | options)

    return make


@pytest.fixture(scope="session")
def full_disk():
    """Within the block, the system refuses to let any file grow past 200 kB."""

    @contextmanager
    def limited():
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """xdist cannot send what a test logged about a file whose name is not UTF-8."""
    report = yield
    report.sections = [(title, printable(text)) for title, text in report.sections]
    return report
