import json
import re
import select
import struct
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from matplotlib.text import Text

from anomexpert.explain import report as explaining
from anomexpert.pages.charts import figure_bytes
from anomexpert_experiments.cli.fit import RecipeCLI
from anomexpert_experiments.reports import formats
from anomexpert_experiments.reports.accuracy import writing


@pytest.fixture(scope="session")
def tiny(exams, tmp_path_factory):
    """A config that trains in a second."""
    encoder = {"name": "test_resnet", "weights": "random", "image_size": 32, "frozen": True}
    config = {
        "model": {
            "class_path": "AnomExpert",
            "init_args": {"encoder": encoder | {"readout": None, "neck_width": 256}, "lr": 0.003},
        },
        "choose_epoch": "f1",
        "data": {"source": str(exams), "augment": False, "batch_size": 4},
        "trainer": {"max_epochs": 3},
        "wandb": {"mode": "disabled"},
    }
    file = tmp_path_factory.mktemp("config") / "tiny.yaml"
    file.write_text(yaml.safe_dump(config))
    return file


@pytest.fixture(scope="session")
def recipe_of():
    """The recipe of `anomexpert fit` with these arguments."""
    return lambda *arguments: RecipeCLI(list(map(str, arguments))).recipe


@pytest.fixture(scope="session")
def bags(tmp_path_factory):
    """Forty feature bags of noise. In the odd ones, which are ill, row 1 stands out."""
    folder, random = tmp_path_factory.mktemp("bags"), np.random.default_rng(0)
    rows = ["case,image,label"]
    for case in range(40):
        bag = random.normal(size=(random.integers(3, 8), 6)).astype(np.float32)
        bag[1, :3] += 8 * (case % 2)
        np.save(folder / f"{case}.npy", bag)
        rows.append(f"{case},{case}.npy,{'ill' if case % 2 else 'well'}")
    sheet = folder / "bags.csv"
    sheet.write_text("\n".join(rows))
    return SimpleNamespace(sheet=sheet, options=[f"--data.source={sheet}", "--wandb.mode=disabled"])


@pytest.fixture(scope="session")
def run(cli, tiny, tmp_path_factory):
    """A finished run, shared between tests."""
    folder = tmp_path_factory.mktemp("run")
    cli("fit", "--config", tiny, "--out", folder, "--trainer.max_epochs", 8)
    return folder


@pytest.fixture(scope="session")
def printed_charts():
    return {}


@pytest.fixture(autouse=True)
def charts_are_printed_once(request, printed_charts):
    """Outside `reports/`, a chart's PDF and PNG are reused for a chart with the same words.

    No test there opens these files. The charts of a page are always drawn.
    """

    def printed(figure, kind, *options):
        text = " ".join(part.get_text() for part in figure.findobj(Text))
        key = kind, frozenset(re.sub(r"\b\d{1,3}\b", "", text).split())
        if key not in printed_charts:
            printed_charts[key] = figure_bytes(figure, kind, *options)
        return printed_charts[key]

    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name != "reports":
            for module in (formats, writing, explaining):
                patch.setattr(module, "figure_bytes", printed)
        yield


@pytest.fixture(scope="session")
def interrupt():
    """Start the real command, and send it a signal once `ready()` holds."""

    def start_and_signal(arguments, ready, signal):
        command = [Path(sys.executable).with_name("anomexpert"), *map(str, arguments)]
        with subprocess.Popen(command) as process:
            deadline = time.monotonic() + 120
            while not ready() and process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.01)
            process.send_signal(signal)
            try:
                return process.wait(120)
            finally:
                process.kill()

    return start_and_signal


@pytest.fixture(scope="session")
def read_wandb():
    """The config, history and summary of the one offline W&B run in a folder, and its bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    def records(content):
        # LevelDB's log format: chunks with a 7-byte header that do not cross 32 KiB blocks.
        position, message = 7, b""
        while position < len(content):
            if (spare := -position % 32768) < 7:
                position += spare
            _, length, kind = struct.unpack_from("<IHB", content, position)
            message += content[position + 7 : position + 7 + length]
            position += 7 + length
            if kind in (1, 4):
                yield Record.FromString(message)
                message = b""

    def values(items):
        return {
            item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items
        }

    def read(folder):
        (file,) = folder.glob("wandb/offline-run-*/run-*.wandb")
        found = {"history": [], "summary": {}, "bytes": file.read_bytes()}
        for record in records(found["bytes"]):
            if record.HasField("run"):
                found |= {"run": record.run, "config": values(record.run.config.update)}
            elif record.HasField("history"):
                found["history"].append(values(record.history.item))
            elif record.HasField("summary"):
                found["summary"] |= values(record.summary.update)
        return found

    return read


@pytest.fixture(autouse=True, scope="session")
def dicom_among_many_open_files():
    """pynetdicom calls `select`, which fails above descriptor 1,023, and drops the connection.

    A server has few files open. A test process holds those of all the caches that it has read.
    """

    def readable(sockets, _writing, _failing, seconds):
        poll = select.poll()
        poll.register(*sockets, select.POLLIN)
        return sockets if poll.poll(1000 * seconds) else [], [], []

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pynetdicom.transport.select", SimpleNamespace(select=readable))
        yield
