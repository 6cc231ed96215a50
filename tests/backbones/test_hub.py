"""Downloads, from a local server that imitates the hub."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import timm
from safetensors.torch import save

from vidrift import VidriftError
from vidrift.backbones.hub import Repository

REVISION = "a" * 40


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.user_agents.append(self.headers["User-Agent"])
        content = self.server.files[self.path.rpartition("/")[2]]
        self.send_response(200)
        self.send_header("X-Repo-Commit", REVISION)
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@pytest.fixture
def hub_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        weights = save(timm.create_model("test_resnet").state_dict())
        server.files = {"model.safetensors": weights, "config.json": b"{}"}
        server.user_agents = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "script",
    [
        "from vidrift.backbones import timm_models; timm_models.create_model('test_resnet', True)",
        "from vidrift.backbones.hub import Repository; Repository.resolve('lab/tiny')",
    ],
    ids=["timm", "repository"],
)
def test_downloads_accept_huge_timeouts_and_send_no_telemetry(script, hub_server, tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub_server.server_port}",
        "HF_HOME": str(tmp_path),
        "HF_HUB_ETAG_TIMEOUT": "1500000000",
        "HF_HUB_DOWNLOAD_TIMEOUT": "1500000000",
    }
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert hub_server.user_agents
    assert not any("torch/" in user_agent for user_agent in hub_server.user_agents)


@pytest.mark.parametrize(
    ("model_type", "files", "missing"),
    [
        ("clip", ["model.safetensors"], "the tokenizer"),
        ("vit", ["model.safetensors.index.json", "model-1-of-2.safetensors"], "model-2-of-2"),
        ("vit", ["model-1-of-2.safetensors"], "the weights"),
        ("vit", ["pytorch_model.bin"], None),
    ],
)
def test_an_incomplete_snapshot_names_its_missing_files_offline(
    model_type, files, missing, tmp_path, monkeypatch
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    snapshot = tmp_path / "models--lab--tiny/snapshots" / REVISION
    snapshot.mkdir(parents=True)
    shards = {"a": "model-1-of-2.safetensors", "b": "model-2-of-2.safetensors"}
    for name in ["config.json", *files]:
        (snapshot / name).write_text(json.dumps({"model_type": model_type, "weight_map": shards}))
    repository = Repository("lab/tiny", REVISION)
    if missing is None:
        assert repository.download_model() == snapshot
    else:
        with pytest.raises(VidriftError, match=f"Cannot download {missing}"):
            repository.download_model()
