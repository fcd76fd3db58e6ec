"""How soon `serve` answers, and whether it keeps many exams apart. It runs as its own process."""

import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import count, cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import PIL.Image
import requests
import torch
from pydicom import Dataset, uid

from anomexpert import CaseClassifier, load
from anomexpert.data.images.cache import stack_pixels
from anomexpert.data.images.encoding import CPU_BATCH, GPU_BATCH
from anomexpert.errors import require
from anomexpert.files.storage import read_table
from anomexpert.linear import QuickLinearLayers
from anomexpert.precision import full_float32
from anomexpert_experiments.speed.measuring import DEVICE, ON_GPU, Bench, Row, medians
from anomexpert_experiments.speed.waiting import MAIN, command_seconds

EXAM_IMAGES, EXAMS, SENDERS, ROUNDS = 20, 200, 4, 5
TRAINING_CASES, PATIENCE_SECONDS = 32, 3600


@dataclass(frozen=True)
class _Server:
    url: str
    token: str
    dicom_port: int
    out: Path
    process_id: int

    def request(self, method: str, path: str, **content: Any) -> dict[str, Any]:
        with requests.Session() as session:
            session.trust_env = False  # A proxy cannot reach this machine's loopback address.
            session.headers["Authorization"] = f"Bearer {self.token}"
            answer = session.request(method, f"{self.url}/{path}", **content)
        require(answer.ok, f"The server refused /{path}: {answer.text}")
        return dict(answer.json())

    def send(self, images: Sequence[Dataset]) -> float:
        """Returns when the last image began to be sent, in seconds since 1970."""
        from pynetdicom import AE  # The other rows need no extra.

        scanner = AE()
        scanner.add_requested_context(uid.UltrasoundImageStorage, uid.ExplicitVRLittleEndian)
        association = scanner.associate("127.0.0.1", self.dicom_port)
        for image in images:
            began = time.time()
            require(association.send_c_store(image).get("Status") == 0, "An image was refused.")
        association.release()
        return began

    def wait_until_idle(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.request("GET", "health")["waiting"]:
            require(time.monotonic() < deadline, "The server did not finish its exams.")
            time.sleep(0.5)

    def megabytes(self) -> float:
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.process_id)])) / 1e3


def latency(bench: Bench) -> list[Row]:
    run = _trained(bench.scratch, *bench.images)
    files = bench.images[: bench.scaled(EXAM_IMAGES, 2)]
    model, numbers, answers = load(run).to(DEVICE), count(), []
    parts = [("files", (f"{number}.png", file.read_bytes())) for number, file in enumerate(files)]

    def upload() -> None:
        fields = {"case": f"exam {next(numbers)}"}
        answers.append(server.request("POST", "predict", files=parts, data=fields))

    with _served(run, bench.scratch / "uploads", 0) as server:
        bare, ours = medians(lambda: _decode_and_encode(model, files), upload, rounds=ROUNDS)

    quiet, delays = 2 * ours + 1, []
    with _served(run, bench.scratch / "scanned", quiet) as server:
        for exam in range(1 + ROUNDS):
            began = server.send([_scan(exam, n, _grey(file)) for n, file in enumerate(files)])
            server.wait_until_idle()
            written = max(file.stat().st_mtime for file in server.out.glob("dicom/*"))
            delays.append(written - began - quiet)
    delay, what = median(delays[1:]), f"A warm exam of {len(files)} images"
    about = f"{model.encoder.config.name}; {answers[-1]['refer'] or 'not referred'}"
    return [
        Row.at_most(
            f"{what}, from upload to answer, × decoding and the bare encoder",
            ours / bare,
            1.3,
            f"{ours:.2f} s and {bare:.2f} s; {about}",
        ),
        Row.at_most(
            f"{what}, from the end of the quiet time to the result objects, × the same",
            delay / bare,
            0.5,
            f"{delay:.2f} s and {bare:.2f} s",
        ),
    ]


def many_exams(bench: Bench) -> list[Row]:
    """Each exam's images are dealt to different senders, who all send at once."""
    run = _trained(bench.scratch, *bench.images)
    exams, random = bench.scaled(EXAMS, 2 * SENDERS), np.random.default_rng(0)
    pictures, scans = cycle(map(_grey, bench.images[:TRAINING_CASES])), bench.scratch / "scans"
    memory, expected_images = [], {}
    with _served(run, bench.scratch / "many", 2) as server, ThreadPoolExecutor(SENDERS) as senders:
        for quarter in np.array_split(range(exams), 4):
            images = []
            for exam in map(int, quarter):
                expected_images[f"P{exam}"] = 2 + exam % 3
                (scans / f"P{exam}").mkdir(parents=True)
                for number, pixels in enumerate(islice(pictures, 2 + exam % 3)):
                    images.append(_scan(exam, number, np.roll(pixels, random.integers(200), 1)))
                    images[-1].save_as(scans / f"P{exam}/{number}.dcm", enforce_file_format=True)
            list(senders.map(server.send, [images[start::SENDERS] for start in range(SENDERS)]))
            server.wait_until_idle()
            memory.append(server.megabytes())
    command_seconds("predict", run, *scans.iterdir(), "--out", bench.scratch / "predicted")
    expected = read_table(bench.scratch / "predicted/predictions.csv").set_index("case")
    found = read_table(server.out / "predictions.csv")
    # To a model with random weights, a shifted image can look like another organ.
    left_out = found["files_left_out"].astype(int)
    right = found[found["images"].astype(int) + left_out == found["patient"].map(expected_images)]
    right = right.drop_duplicates("patient", keep=False).set_index("patient")
    columns = list(expected.filter(regex="^(p|calibrated)_"))
    gaps = right[columns].astype(float) - expected[columns].astype(float)
    gap = float(np.abs(gaps.to_numpy()).max())
    what = f"{exams} exams from {SENDERS} senders"
    return [
        Row.at_least(
            f"{what}, share with one row and all their images",
            len(right) / exams,
            1,
            f"{len(found)} rows, of which {sum(found['result'] != '1')} replaced an earlier result"
            f"; {left_out.sum()} images were named as left out",
        ),
        Row.at_most(
            f"{what}, memory at the end, × that after a quarter",
            memory[-1] / memory[0],
            1.1,
            f"{', '.join(f'{size:.0f}' for size in memory)} MB after each quarter",
        ),
        Row(
            f"{what}, largest difference from predict's probabilities",
            float(f"{gap:.2g}"),
            "≤ 0.0001",
            bool(gap <= 1e-4),
            f"over {right[columns].size} probabilities",
        ),
    ]


@cache
def _trained(scratch: Path, *images: Path) -> Path:
    """The default recipe with random weights, on these images, so that they are familiar to it."""
    sheet, run = scratch / "served.csv", scratch / "served run"
    rows = [(n, file.absolute(), "ab"[n % 2]) for n, file in enumerate(images[:TRAINING_CASES])]
    pd.DataFrame(rows, columns=["case", "image", "label"]).to_csv(sheet, index=False)
    settings = [f"--data.source={sheet}", f"--data.cache_dir={scratch}", "--wandb.mode=disabled"]
    command_seconds("fit", *settings, "--model.encoder.weights=random", f"--out={run}")
    return run


@contextmanager
def _served(run: Path, out: Path, quiet_seconds: float) -> Iterator[_Server]:
    flags = [f"--out={out}", "--http-port=0", "--dicom-port=0", f"--quiet-seconds={quiet_seconds}"]
    command = [sys.executable, "-P", "-c", MAIN, "serve", str(run), *flags]
    log = out.with_suffix(".log")
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as process,
    ):
        try:
            lines = list(islice(process.stdout or (), 3))
            require(len(lines) == 3, f"`anomexpert serve` failed:\n{log.read_text()[-1000:]}")
            url, token = lines[1].split()[1].split("/?token=")
            yield _Server(url, token, int(lines[2].split(":")[-1]), out, process.pid)
        finally:
            process.terminate()


@torch.no_grad()
def _decode_and_encode(model: CaseClassifier, files: Sequence[Path]) -> None:
    encoder, step = model.encoder, GPU_BATCH if ON_GPU else CPU_BATCH
    size = (encoder.image_size, encoder.image_size)
    pictures = [PIL.Image.open(file).convert("L") for file in files]
    pixels = stack_pixels(
        [np.asarray(p.resize(size, PIL.Image.Resampling.BILINEAR)) for p in pictures]
    )
    with full_float32(DEVICE), QuickLinearLayers():
        for batch in pixels.split(step):
            encoder.backbone_output(batch.to(DEVICE))


def _grey(file: Path) -> Any:
    return np.asarray(PIL.Image.open(file).convert("L"))


def _scan(exam: int, number: int, pixels: Any) -> Dataset:
    scan = Dataset()
    scan.SOPClassUID, scan.Modality = uid.UltrasoundImageStorage, "US"
    scan.PatientID, scan.InstanceNumber = f"P{exam}", number
    scan.StudyInstanceUID, scan.SeriesInstanceUID = f"2.25.{exam}", f"2.25.{exam}.1"
    scan.set_pixel_data(pixels, "MONOCHROME2", 8)
    return scan
