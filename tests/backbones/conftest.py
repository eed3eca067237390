"""A local server in place of the Hugging Face Hub."""

import hashlib
import threading
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from evocell.backbones.catalog import CURATED_BACKBONES
from evocell.core.progress import ProgressObserver


class RecordingObserver(ProgressObserver):
    def __init__(self):
        self.stages, self.fractions, self.messages = [], [], []

    def start_stage(self, text):
        self.stages.append(text)

    def report_progress(self, fraction):
        self.fractions.append(fraction)

    def log_message(self, text):
        self.messages.append(text)


@dataclass
class MockHub:
    """The server's state: `files` and `etags` are keyed by model name."""

    server: ThreadingHTTPServer
    files: dict = field(default_factory=dict)
    etags: dict = field(default_factory=dict)
    statuses: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)
    can_respond: threading.Event = field(default_factory=threading.Event)

    @property
    def download_count(self):
        return sum(method == "GET" for method, _, _ in self.requests)

    def stop(self):
        self.can_respond.set()
        self.server.shutdown()
        self.server.server_close()


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server.hub
        hub.requests.append((self.command, self.path, self.headers))
        hub.can_respond.wait()
        name, _, remainder = self.path.removeprefix("/timm/").partition("/resolve/")
        revision = remainder.partition("/")[0]
        content = hub.files.get(name, b"")
        self.send_response(hub.statuses.get(name, 200 if content else 404))
        if not content:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", revision if len(revision) == 40 else "a" * 40)
        self.send_header("ETag", hub.etags.get(name, hashlib.sha256(content).hexdigest()))
        self.send_header("X-HF-Warning", f"{id(hub)}; Please set a token.")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_GET = do_HEAD

    def log_message(self, *arguments):
        pass


@pytest.fixture
def observer():
    return RecordingObserver()


@pytest.fixture
def empty_hub_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


@pytest.fixture
def hub(empty_hub_cache, monkeypatch):
    """Serve a small file for each curated backbone, and pin its digest in the catalog."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    hub = server.hub = MockHub(server)
    hub.can_respond.set()
    for name, entry in CURATED_BACKBONES.items():
        hub.files[name] = name.encode()
        sha256 = hashlib.sha256(hub.files[name]).hexdigest()
        monkeypatch.setitem(CURATED_BACKBONES, name, replace(entry, sha256=sha256))
    endpoint = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield hub
    hub.stop()
