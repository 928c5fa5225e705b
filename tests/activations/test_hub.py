"""Against a stand-in for the Hugging Face Hub, on loopback."""

import hashlib
import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download
from tiny_models import save_adapter

import probegeom as pg
from probegeom.activations import checkpoint
from probegeom.activations.hub import fetch_model
from probegeom.activations.settings import ModelSettings
from probegeom.files import read_json, write_json
from probegeom.pipeline.plan import Plan
from probegeom.stages.models import pinned_model, plan_fetch

COMMITS = {"model": "a" * 40, "adapter": "b" * 40}


@pytest.fixture
def hub(tiny_llama, tmp_path, monkeypatch):
    """It serves `lab/NAME` from a folder, or answers everything with `hub.status`."""
    state = SimpleNamespace(status=None, cut=None, folder=tmp_path / "hub", requests=0)
    shutil.copytree(tiny_llama, state.folder / "model")
    (state.folder / "model" / "train.py").write_text("# Not needed to run the model.")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            name, route, file = re.search(r"/lab/(\w+)/(\w+)/[^/?]+/?([^?]*)", self.path).groups()
            folder, headers = state.folder / name, {"X-Repo-Commit": COMMITS[name]}
            status, body = state.status or 200, b""
            if route == "revision":
                body = json.dumps({"id": f"lab/{name}", "sha": COMMITS[name]}).encode()
            elif route == "tree":
                files = [{"path": one.name, "size": one.stat().st_size} for one in folder.iterdir()]
                body = json.dumps([one | {"type": "file", "oid": "0"} for one in files]).encode()
            elif (folder / file).exists():
                body = (folder / file).read_bytes()
            elif not state.status:
                status, headers["X-Error-Code"] = 404, "EntryNotFound"
            headers |= {"ETag": hashlib.sha1(body).hexdigest(), "Content-Length": len(body)}
            self.send_response(status)
            for key, value in headers.items():
                self.send_header(key, value)
            self.end_headers()
            body = body[: len(body) // 9] if file == state.cut else body
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)
        monkeypatch.setattr(checkpoint, "_fetch", fetch_model)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield state
        server.shutdown()


def states(name, **options):
    return pg.extract(name, ["A robin is a bird."], layers=[2], dtype="float32", **options)[2]


def test_an_adapter_on_the_hub_is_pinned_with_its_base(hub, tiny_llama, tmp_path):
    save_adapter(hub.folder / "adapter", tiny_llama)
    expected = states(hub.folder / "adapter")
    config = hub.folder / "adapter" / "adapter_config.json"
    write_json(config, read_json(config) | {"base_model_name_or_path": "lab/model"})
    plan = Plan(tmp_path / "results")
    identity, settings = pinned_model(plan, ModelSettings(name="lab/adapter"))
    assert (identity.commit, identity.n_layers) == (f"{COMMITS['adapter']}+{COMMITS['model']}", 3)
    assert list(plan_fetch(plan, settings)) == ["model", "base"]
    np.testing.assert_array_equal(states("lab/adapter"), expected)
    hub.requests = 0
    np.testing.assert_array_equal(states("lab/adapter", revision=identity.commit), expected)
    assert pinned_model(Plan(plan.root), ModelSettings(name="lab/adapter"))[1] == settings
    assert hub.requests == 0


def test_a_cached_model_runs_offline_without_files_that_it_does_not_need(hub, monkeypatch):
    expected = states("lab/model")
    (fetch_model("lab/model", "main") / "train.py").unlink()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for revision in ("main", COMMITS["model"]):
        np.testing.assert_array_equal(states("lab/model", revision=revision), expected)
    (fetch_model("lab/model", "main") / "tokenizer_config.json").unlink()
    with pytest.raises(pg.InputError, match=r"cannot be reached.*nor whole in the cache"):
        states("lab/model")


@pytest.mark.parametrize(("status", "message"), [(429, "HTTP 429.*Wait"), (503, "HTTP 503")])
def test_a_busy_hub_is_not_blamed_on_the_name(hub, tmp_path, status, message):
    hub.status = status
    with pytest.raises(pg.InputError, match=message):
        states("lab/model")
    with pytest.raises(pg.InputError, match=message):
        pinned_model(Plan(tmp_path), ModelSettings(name="lab/model"))


def test_a_download_that_is_cut_says_so_and_the_next_one_is_whole(hub):
    hub.cut = "model.safetensors"
    with pytest.raises(pg.InputError, match=r"download of lab/model was cut short.*again"):
        states("lab/model")
    hub.cut = None
    np.testing.assert_array_equal(states("lab/model"), states(hub.folder / "model"))
    assert (fetch_model("lab/model", "main") / "generation_config.json").exists()


def test_a_pin_of_format_1_keeps_its_commit_and_needs_no_request(hub, tmp_path):
    settings = ModelSettings(name="lab/model")
    identity, _ = pinned_model(Plan(tmp_path), settings)
    (path,) = tmp_path.glob("pins/*")
    known = ("name", "commit", "n_layers", "width", "n_parameters")
    write_json(path, {"format": 1, "model": {key: getattr(identity, key) for key in known}})
    shutil.rmtree(tmp_path / "cache")
    hf_hub_download("lab/model", "config.json")
    hub.requests = 0
    assert pinned_model(Plan(tmp_path), settings)[0] == identity
    assert hub.requests == 0
