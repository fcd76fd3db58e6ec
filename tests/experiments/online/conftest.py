"""A stand-in for the W&B server, on the loopback interface.

It answers what W&B's client asks, and keeps all that it is sent. It does not know the real schema.
"""

import gzip
import json
import os
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product

import pytest
import wandb
import yaml

ENTITY = "lab"
PROJECT = {"id": "p", "name": "anomexpert", "entity": {"id": "e", "name": ENTITY}}


def grid_of(sweep):
    """What the server tells an agent to run, for each point of a grid."""
    names = list(sweep["parameters"])
    points = product(*(sweep["parameters"][name]["values"] for name in names))
    for number, point in enumerate(points):
        values = {name: {"value": value} for name, value in zip(names, point, strict=True)}
        yield {"type": "run", "run_id": f"trial{number}", "program": "", "args": values}


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received, self.meant_for_others = [], []
        self.runs, self.uploads, self.views = defaultdict(dict), {}, []
        self.streams = defaultdict(dict)
        self.sweep, self.waiting_trials = None, []
        self.refusals = {}
        """The status and message with which to refuse a GraphQL operation."""

    def history(self, run):
        lines = self.streams[run, "wandb-history.jsonl"]
        return [json.loads(lines[number]) for number in sorted(lines)]

    def summary(self, run):
        lines = self.streams[run, "wandb-summary.json"]
        return json.loads(lines[max(lines)]) if lines else {}

    def stream(self, run, files):
        for name, chunk in files.items():
            self.streams[run, name] |= dict(enumerate(chunk["content"], chunk["offset"]))

    def answer(self, operation, query, given):
        match operation:
            case "UpsertBucket":
                run = given.get("name") or given["id"]
                self.runs[run] |= {key: value for key, value in given.items() if value}
                return {"upsertBucket": {"bucket": self._bucket(run)}}
            case "RunResumeStatus":
                known = given["name"] in self.runs
                return {
                    "model": PROJECT | {"bucket": self._bucket(given["name"]) if known else None}
                }
            case "CreateRunFiles":
                files = [{"name": f, "uploadUrl": f"{self.url}/{f}"} for f in given["files"]]
                return {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}
            case "UpsertSweep":
                self.sweep = {"name": "sweep1", "config": given["config"], "project": PROJECT}
                self.waiting_trials = list(grid_of(yaml.safe_load(given["config"])))
                return {"upsertSweep": {"sweep": self.sweep, "configValidationWarnings": []}}
            case "SweepWithRuns":
                return {"project": {"sweep": self.sweep | {"runs": {"edges": []}}}}
            case "CreateAgent":
                return {"createAgent": {"agent": {"id": "agent1"}}}
            case "Heartbeat":
                is_busy = json.loads(given["runState"])
                commands = [] if is_busy else [self.waiting_trials.pop(0)]
                return {"agentHeartbeat": {"commands": json.dumps(commands)}}
            case "View":
                views = [view for view in self.views if view["name"] == given["viewName"]]
                return {"project": {"allViews": {"edges": [{"node": view} for view in views]}}}
            case "UpsertView2":
                self.views.append(given | {"id": str(len(self.views))})
                return {"upsertView": {"view": self.views[-1]}}
        if "viewer" in query:
            user = {"id": "u", "entity": ENTITY, "username": "u", "name": "u", "email": None}
            rest = {"admin": False, "flags": "{}", "deletedAt": None}
            return {"viewer": user | rest | {"teams": {"edges": []}, "apiKeys": {"edges": []}}}
        return {}

    def _bucket(self, run):
        history = self.history(run)
        return {
            "id": run,
            "name": run,
            "project": PROJECT,
            "config": self.runs[run].get("config", "{}"),
            "wandbConfig": '{"t": {}}',
            "summaryMetrics": json.dumps(self.summary(run)),
            "historyLineCount": len(history),
            "historyTail": json.dumps([json.dumps(row) for row in history[-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
        }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self._body()
        if self.path.endswith("/file_stream"):
            self.server.stream(self.path.split("/")[-2], json.loads(body).get("files", {}))
            self._reply({"exitcode": None, "limits": {}})
        elif self.path == "/graphql":
            self._graphql(**json.loads(body))
        else:
            self._reply({})

    def do_PUT(self):
        self.server.uploads[self.path] = self._body()
        self._reply({})

    def do_GET(self):
        self._body()
        self._reply({}, 404)

    do_CONNECT = do_GET

    def log_message(self, *_):
        pass

    def _graphql(self, query, variables=None, **_):
        operation = re.search(r"(?:query|mutation)\s*(\w*)", query)[1]
        if operation in self.server.refusals:
            status, message = self.server.refusals[operation]
            self._reply({"errors": [{"message": message}]}, status)
        else:
            self._reply({"data": self.server.answer(operation, query, variables)})

    def _body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        text = body.decode(errors="replace")
        self.server.received.append(f"{self.path}\n{self.headers}{text}")
        if not self.path.startswith("/"):
            self.server.meant_for_others.append(self.path)
        return text

    def _reply(self, content, status=200):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server(monkeypatch, tmp_path_factory):
    """The only server that W&B's client knows of, and also its proxy, which passes nothing on."""
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        # The client reads its environment once, until it is torn down.
        wandb.teardown()
        for name in list(os.environ):
            if name.startswith("WANDB_") or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        home = tmp_path_factory.mktemp("home")
        environment = {
            "WANDB_BASE_URL": server.url,
            "WANDB_API_KEY": "0" * 40,
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_CONFIG_DIR": home,
            "WANDB_CACHE_DIR": home,
            "WANDB_DIR": home,
            "NETRC": home / "netrc",
            "http_proxy": server.url,
            "https_proxy": server.url,
            "no_proxy": "127.0.0.1",
        }
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value))
        yield server
        wandb.teardown()
        server.shutdown()
    assert server.meant_for_others == []
