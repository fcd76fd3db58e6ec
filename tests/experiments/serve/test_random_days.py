"""Days of random sends, resends, corrections, withdrawals and kills, against the real command."""

import multiprocessing
import random
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import pandas as pd
import pytest
import requests

from anomexpert.files.storage import read_table
from anomexpert_experiments.cli import main
from anomexpert_experiments.studies import execution

pytestmark = pytest.mark.slow
SEED, STEPS = 0, 60
# Each start is a fork of a process that has imported torch already.
PROCESSES = multiprocessing.get_context("forkserver")


@dataclass
class Exam:
    """What the server should make of all that it has acknowledged."""

    case: str
    patient: str
    pictures: list
    is_dicom: bool
    name: str = "First^Name"
    age: int = 25
    sent: list = field(default_factory=list)
    is_withdrawn: bool = False


class Day:
    def __init__(self, seed, client, copied, until):
        self.random, self.client = random.Random(seed), client
        self.copied, self.until = copied, until
        self.process = self.killer = None

    def start(self):
        def answers():
            assert self.process.is_alive()
            with suppress(requests.ConnectionError):
                return self.client.get("health").ok

        self.process = PROCESSES.Process(target=main)
        self.process.start()
        self.until(answers)

    def restart(self):
        """Once the kill that is under way has struck."""
        self.killer.join()
        self.process.join()
        self.killer = None
        self.start()

    def insist(self, attempt):
        """As a scanner or a person does: once more, unless it was acknowledged."""
        with suppress(requests.RequestException, RuntimeError):
            if attempt():
                return
        assert self.killer, "It was refused, though the server was running."
        self.restart()
        assert attempt()

    def deliver(self, exam, files, **tags):
        if exam.is_dicom:
            files = self.copied(files, PatientID=exam.patient, PatientName=exam.name, **tags)
            self.insist(lambda: self.client.send(files) == [0] * len(files))
        else:
            fields = {"case": exam.case, "age": exam.age}
            self.insist(lambda: self.client.upload(files, fields).ok)

    def press(self, exam, action, **fields):
        search = exam.patient if exam.is_dicom else exam.case
        self.insist(lambda: self.client.act(self.client.page_of(search), action, **fields).ok)

    def send(self, exam):
        files = self.random.sample(exam.pictures, 2)
        is_new = not exam.sent
        self.deliver(exam, files)
        exam.sent += [file for file in files if file not in exam.sent]
        if is_new and exam.is_dicom:
            self.correct_age(exam)

    def resend_damaged(self, exam):
        file = self.random.choice(exam.sent)
        if exam.is_dicom:
            self.deliver(exam, [file], PixelData=bytes(64))
        else:
            self.deliver(exam, [exam.sent[0], (file.name, file.read_bytes()[:150])])

    def correct_name(self, exam):
        if exam.is_dicom:
            exam.name = f"Name^{self.random.randrange(10**6)}"
            self.deliver(exam, exam.sent)

    def correct_patient(self, exam):
        if exam.is_dicom:
            exam.patient = f"ID{self.random.randrange(10**6):06d}"
            self.deliver(exam, exam.sent)

    def correct_age(self, exam):
        exam.age = self.random.randrange(20, 34)
        self.press(exam, "correct", **{"variable:age": exam.age})

    def withdraw(self, exam):
        self.press(exam, "withdraw")
        exam.is_withdrawn = True

    def restore(self, exam):
        self.press(exam, "restore")
        exam.is_withdrawn = False

    def step(self, exam):
        if self.random.random() < 0.15:
            self.killer = threading.Timer(self.random.uniform(0, 0.3), self.process.kill)
            self.killer.start()
        changes = [self.resend_damaged, self.correct_name, self.correct_patient, self.correct_age]
        actions = [self.send, self.send, *changes, self.withdraw] if exam.sent else [self.send]
        action = self.restore if exam.is_withdrawn else self.random.choice(actions)
        action(exam)
        if self.killer:
            self.restart()
        return action.__name__


def test_every_exam_ends_with_what_predict_says_of_its_last_state(
    unstarted, aged, scan, exams, copied, until, pacs, cli, tmp_path, monkeypatch
):
    client, arguments = unstarted(aged, *pacs.options, "--quiet-seconds", 0.2)
    # The studies of later tests fork from the same process.
    PROCESSES.set_forkserver_preload(["anomexpert_experiments.cli.serve", execution.__name__])
    monkeypatch.setattr("sys.argv", ["anomexpert", *arguments])
    day = Day(SEED, client, copied, until)
    states = [Exam(f"1.2.3.{n}", f"MRN{n}", scan(n), is_dicom=True) for n in (2, 3, 4)]
    states += [
        Exam(f"bed-{n}", f"bed-{n}", sorted(exams.parent.glob(f"secret0{n}/*")), is_dicom=False)
        for n in (8, 9)
    ]
    day.start()
    try:
        done = Counter(day.step(day.random.choice(states)) for _ in range(STEPS))
        table = client.settled()
        pacs.caught_up(client)
    finally:
        day.process.kill()
    assert len(done) == 7

    standing = [exam for exam in states if exam.sent and not exam.is_withdrawn]
    rows = [(exam.case, file, exam.age) for exam in standing for file in exam.sent]
    pd.DataFrame(rows, columns=["case", "image", "age"]).to_csv(tmp_path / "last.csv", index=False)
    cli("predict", aged, tmp_path / "last.csv", "--out", tmp_path / "predicted")
    right = read_table(tmp_path / "predicted/predictions.csv").set_index("case")
    assert sorted(table.index) == sorted(right.index)
    for exam in standing:
        row, wanted = table.loc[exam.case], right.loc[exam.case]
        assert (row["patient"], row["images"]) == (exam.patient, str(len(exam.sent)))
        assert (row["predicted"], row["refer"]) == (wanted["predicted"], wanted["refer"])
        assert float(row["p_spot"]) == pytest.approx(float(wanted["p_spot"]), abs=1e-5)

    # In the PACS, the last word under each PatientID is a notice, or the exam's present result.
    last = {report.PatientID: report for report in pacs.objects if report.Modality == "SR"}
    holding = {
        patient: (report.PatientName, str(report.SeriesNumber - 9000))
        for patient, report in last.items()
        if "withdrawn" not in report.SeriesDescription
    }
    assert holding == {
        exam.patient: (exam.name, table.loc[exam.case, "result"])
        for exam in standing
        if exam.is_dicom
    }
