"""Every server here, ours and the PACS, is started by the test and listens on 127.0.0.1."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partialmethod
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pydicom
import pytest
import requests
from PIL import Image
from pydicom.uid import generate_uid
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.transport import AssociationServer

import anomexpert
from anomexpert.files.storage import read_table
from anomexpert_experiments.cli import flags
from anomexpert_experiments.serve.records import open_model
from anomexpert_experiments.serve.server import serving
from anomexpert_experiments.serve.settings import Settings

HTTP = requests.Session()
HTTP.trust_env = False  # No proxy.


def wait_for(found, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := found()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(autouse=True)
def dicom_servers_stop_soon(monkeypatch):
    """By default one looks only twice a second whether it should stop."""
    serve_forever = partialmethod(AssociationServer.serve_forever, poll_interval=0.1)
    monkeypatch.setattr(AssociationServer, "serve_forever", serve_forever)


@pytest.fixture(scope="session")
def until():
    return wait_for


@pytest.fixture(scope="session")
def words_in():
    def words(dataset):
        return " ".join(str(element.value) for element in dataset.iterall() if element.VR != "OB")

    return words


@dataclass
class Client:
    """What a scanner, a program and the owner of the folder can do with a server."""

    url: str
    token: str
    dicom_port: int
    out: Path

    @property
    def link(self):
        return f"{self.url}/?token={self.token}"

    def request(self, method, path, **options):
        options.setdefault("auth", ("anyone", self.token))
        return HTTP.request(method, f"{self.url}/{path}", timeout=60, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def upload(self, files, fields=None, to="predict", **options):
        """Each file is a path, or a name with its bytes."""
        parts = [("files", (f.name, f.read_bytes()) if isinstance(f, Path) else f) for f in files]
        return self.request("POST", to, data=fields, files=parts, **options)

    def page_of(self, search):
        """The page of the one exam that this search finds."""
        listed = self.get("exams", headers={"X-Search": quote(search)}).text
        (page,) = re.findall(r'href="(cases/\w+.html)"', listed)
        return page

    def act(self, page, action, **fields):
        """Press a button on an exam's page."""
        return self.request("POST", page, data={"action": action, **fields})

    def send(self, files, title="SCANNER"):
        """The status of each file, or None if the association is refused."""
        datasets, scanner = [pydicom.dcmread(file) for file in files], AE(title)
        for kind in {(d.SOPClassUID, d.file_meta.TransferSyntaxUID) for d in datasets}:
            scanner.add_requested_context(*kind)
        # pynetdicom can wait 30 s for an answer from a server that it knows to have gone.
        give_up = (evt.EVT_CONN_CLOSE, lambda event: setattr(event.assoc, "dimse_timeout", 0.1))
        association = scanner.associate("127.0.0.1", self.dicom_port, evt_handlers=[give_up])
        if not association.is_established:
            return None
        statuses = [association.send_c_store(dataset).get("Status") for dataset in datasets]
        association.release()
        return statuses

    def health(self):
        return self.get("health").json()

    def settled(self):
        """`predictions.csv` by case, once no exam waits."""
        wait_for(lambda: not self.health()["waiting"])
        return read_table(self.out / "predictions.csv").set_index("case")

    def objects(self, kind="*"):
        return sorted((self.out / "dicom").glob(f"*-{kind}.dcm"))


@pytest.fixture(scope="session")
def exported(cli, run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "model"
    cli("export", run, "--no-onnx", "--out", folder)
    return folder


def arguments_of(model, out, options):
    ports = ["--http-port", 0, "--dicom-port", 0]
    return list(map(str, [model, "--out", out, *ports, "--quiet-seconds", 0.5, *options]))


@pytest.fixture
def serve(exported, tmp_path):
    """Starts a server in this process, and stops the one before it."""

    def start(*options, model=exported):
        stack.close()
        settings = Settings.of(flags.parse("serve", arguments_of(model, tmp_path / "out", options)))
        running = stack.enter_context(serving(*open_model(model), settings))
        return Client(running.url, running.token, running.dicom_port, settings.out)

    with ExitStack() as stack:
        yield start


@pytest.fixture
def serve_command(exported, tmp_path):
    """The real command, as a block. It gives the client and the process."""

    @contextmanager
    def started(*options):
        program = Path(sys.executable).with_name("anomexpert")
        command = [program, "serve", *arguments_of(exported, tmp_path / "out", options)]
        with (
            (tmp_path / "log").open("a") as log,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
        ):
            try:
                _, page, dicom = (process.stdout.readline() for _ in range(3))
                url, token = page.split()[1].split("/?token=")
                yield Client(url, token, int(dicom.split(":")[-1]), tmp_path / "out"), process
            finally:
                process.kill()

    return started


@pytest.fixture
def unstarted(tmp_path):
    """A client, and the command line of a server that it can reach across restarts."""

    def pair(model, *options):
        token, http, dicom = "a-token-of-twenty-letters", free_port(), free_port()
        (tmp_path / "token").write_text(token)
        fixed = ["--token-file", tmp_path / "token", "--http-port", http, "--dicom-port", dicom]
        arguments = ["serve", *arguments_of(model, tmp_path / "out", [*fixed, *options])]
        return Client(f"http://127.0.0.1:{http}", token, dicom, tmp_path / "out"), arguments

    return pair


@pytest.fixture(scope="session")
def aged(cli, tiny, tmp_path_factory):
    """A run that also reads the age. Its patients with a spot are about 31, and the others 22."""
    folder = tmp_path_factory.mktemp("aged")
    ages = "".join(f"secret{n:02d},{20 + 9 * (n % 2) + n % 5}\n" for n in range(24))
    (folder / "ages.csv").write_text(f"patient,age\n{ages}")
    clinical = ["--data.clinical.columns=[age]", "--data.clinical.sheet", folder / "ages.csv"]
    cli("fit", "-c", tiny, *clinical, "--out", folder / "run")
    return folder / "run"


@dataclass
class Pacs:
    """It keeps what it is sent, in order."""

    options: list = field(default_factory=list)
    objects: list = field(default_factory=list)
    status: int = 0

    def store(self, event):
        self.objects.append(event.dataset)
        return self.status

    def caught_up(self, server):
        wait_for(lambda: not any(map(server.health().get, ("waiting", "unsent"))))

    def reports(self):
        """The patient of each report, and the end of its description."""
        reports = [each for each in self.objects if each.Modality == "SR"]
        return [(r.PatientID, r.SeriesDescription.split("AnomExpert ")[1]) for r in reports]


@pytest.fixture
def pacs():
    archive, entity = Pacs(), AE("PACS")
    entity.supported_contexts = AllStoragePresentationContexts
    handlers = [(evt.EVT_C_STORE, archive.store)]
    listener = entity.start_server(("127.0.0.1", 0), False, evt_handlers=handlers)
    archive.options = ["--send-to", f"PACS@127.0.0.1:{listener.server_address[1]}"]
    yield archive
    entity.shutdown()


@pytest.fixture
def copied(tmp_path_factory):
    """Copies of DICOM files, with these attributes changed. None removes one."""

    def copies(files, **tags):
        folder = tmp_path_factory.mktemp("copies")
        for file in files:
            dataset = pydicom.dcmread(file)
            dataset.update(tags)
            for name in [name for name, value in tags.items() if value is None]:
                del dataset[name]
            dataset.save_as(folder / file.name)
        return [folder / file.name for file in files]

    return copies


@pytest.fixture
def expected(exported, tmp_path_factory):
    """The probability of a spot that the library gives to these files, without any server."""

    def probability(files, model=exported, **variables):
        folder = tmp_path_factory.mktemp("exam")
        for file in files:
            shutil.copy(file, folder)
        found = anomexpert.Predictor(anomexpert.load(model)).predict_folder(folder, variables)
        return pytest.approx(found.probabilities["spot"], abs=1e-5)

    return probability


@pytest.fixture
def referring(monkeypatch):
    """Makes every case referred for this reason, or none for "", whatever the tiny model thinks."""
    predict = anomexpert.Predictor.predict

    def always(reason):
        def changed(self, cases, **options):
            return [replace(found, refer=reason) for found in predict(self, cases, **options)]

        monkeypatch.setattr(anomexpert.Predictor, "predict", changed)

    return always


@pytest.fixture
def scan(exams, write_dicom, tmp_path):
    """One of the shared exams as a scanner's files, in a folder of their own."""

    def write(number, **tags):
        study = {
            "StudyInstanceUID": f"1.2.3.{number}",
            "SeriesInstanceUID": generate_uid(),
            "PatientID": f"MRN{number}",
            "PatientName": "Müller^Geheim",
            "SpecificCharacterSet": "ISO_IR 100",
            "AccessionNumber": f"A{number}",
            "StudyID": "1",
            "StudyDate": "20260102",
            "StudyTime": "101500",
            "Modality": "US",
            "SeriesNumber": 1,
        }
        folder = tmp_path / "scans" / generate_uid()[-12:]
        return [
            write_dicom(
                folder / f"{index}.dcm",
                np.asarray(Image.open(picture)),
                **study | {"InstanceNumber": index} | tags,
            )
            for index, picture in enumerate(sorted(exams.parent.glob(f"secret{number:02d}/*")), 1)
        ]

    return write


@pytest.fixture
def predicted(cli, exported, tmp_path_factory):
    """What `anomexpert predict` says of these folders: the cases of its `predictions.json`."""

    def cases(*folders, model=exported):
        out = tmp_path_factory.mktemp("predicted")
        cli("predict", model, *folders, "--out", out)
        return json.loads((out / "predictions.json").read_text())["cases"]

    return cases


@pytest.fixture
def debian(program, monkeypatch):
    """`program`, but never pynetdicom's scripts, which have the names of DCMTK's."""
    folders = [f for f in os.get_exec_path() if not (Path(f) / "qrscp").exists()]
    monkeypatch.setenv("PATH", os.pathsep.join([*folders, "/usr/sbin"]))
    return program


@dataclass
class Orthanc:
    command: list
    environment: dict
    port: int
    url: str
    process: subprocess.Popen | None = None

    @property
    def address(self):
        return f"PACS@127.0.0.1:{self.port}"

    def start(self):
        def answers():
            with suppress(requests.ConnectionError):
                return self.get("system")

        self.process = subprocess.Popen(self.command, env=self.environment)
        wait_for(answers)

    def get(self, path):
        return HTTP.get(f"{self.url}/{path}", timeout=30).json()


@pytest.fixture
def orthanc(debian, tmp_path):
    """A PACS that is not started yet."""
    executable, library = debian("Orthanc"), tmp_path / "only_loopback.so"
    source = Path(__file__).with_name("only_loopback.c")
    subprocess.run([debian("cc"), "-shared", "-fPIC", "-o", library, source], check=True)
    config = {"DicomAet": "PACS", "DicomPort": free_port(), "HttpPort": free_port()}
    config |= dict.fromkeys(("StorageDirectory", "IndexDirectory"), str(tmp_path / "pacs"))
    config |= {"DicomCheckCalledAet": True, "RemoteAccessAllowed": False, "Plugins": []}
    (tmp_path / "orthanc.json").write_text(json.dumps(config))
    pacs = Orthanc(
        [executable, tmp_path / "orthanc.json"],
        os.environ | {"LD_PRELOAD": str(library)},
        config["DicomPort"],
        f"http://127.0.0.1:{config['HttpPort']}",
    )
    yield pacs
    if pacs.process:
        pacs.process.kill()
        pacs.process.wait()
