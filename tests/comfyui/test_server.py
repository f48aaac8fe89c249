"""ComfyUI's real server on loopback, with this repository in its custom_nodes."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import host
import pytest
import requests
from reference import assert_matches
from safetensors.torch import load_file
from small_models import build, latent, text
from two_branches import literal

# Stands in for the loaders, which would need real checkpoints.
SOURCES = """
from small_models import build, latent, text

class SmallFlux:
    RETURN_TYPES, FUNCTION = ("MODEL", "CONDITIONING", "CONDITIONING", "LATENT"), "make"
    INPUT_TYPES = classmethod(lambda cls: {"required": {}})

    def make(self):
        return build("Flux"), text(1, 7), text(2, 5), latent("Flux")

NODE_CLASS_MAPPINGS = {"SmallFlux": SmallFlux}
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    base = tmp_path_factory.mktemp("comfyui")
    for name in ("custom_nodes", "user", "front"):
        (base / name).mkdir()
    (base / "custom_nodes/orthoneg").symlink_to(host.ROOT)
    (base / "custom_nodes/sources.py").write_text(SOURCES)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = f"--cpu --listen 127.0.0.1 --port {port} --disable-api-nodes --disable-auto-launch".split()
    options += [
        "--base-directory",
        base,
        "--front-end-root",
        base / "front",
        "--database-url",
        f"sqlite:///{base}/user/c.db",
    ]
    log = base / "log"
    with (
        log.open("w") as out,
        subprocess.Popen([sys.executable, host.__file__, *options], stdout=out, stderr=out) as process,
    ):
        try:
            for _ in range(600):
                assert process.poll() is None, log.read_text()
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            session = requests.Session()
            session.trust_env = False
            yield (
                base,
                lambda path, **post: session.request(
                    "POST" if post else "GET", f"http://127.0.0.1:{port}/{path}", json=post or None
                ).json(),
            )
        finally:
            process.kill()


def test_an_api_workflow(server, nodes):
    base, ask = server
    guidance = {"model": ["1", 0], "negative": ["1", 2], "strength": -1, "start_percent": -1, "end_percent": 1}
    sampling = {"seed": 0, "steps": 2, "cfg": 1.0, "sampler_name": "euler", "scheduler": "simple", "denoise": 1.0}
    links = {"model": ["2", 0], "positive": ["1", 1], "negative": ["1", 1], "latent_image": ["1", 3]}
    workflow = {
        "1": {"class_type": "SmallFlux", "inputs": {}},
        "2": {"class_type": "OrthogonalNegativeGuidance", "inputs": guidance},
        "3": {"class_type": "KSampler", "inputs": sampling | links},
        "4": {"class_type": "SaveLatent", "inputs": {"samples": ["3", 0], "filename_prefix": "guided"}},
    }
    job = ask("prompt", prompt=workflow)["prompt_id"]
    history = next(found for _ in range(600) if (found := ask(f"history/{job}")) or time.sleep(0.1))
    assert history[job]["status"]["status_str"] == "success", history
    got = load_file(next((base / "output").glob("guided*.latent")))["latent_tensor"]

    def draw(model):
        return nodes.KSampler().sample(model, 0, 2, 1.0, "euler", "simple", text(1, 7), text(1, 7), latent("Flux"))[0][
            "samples"
        ]

    model = build("Flux")
    assert_matches(got, draw(literal(model, [(text(2, 5), 2)])), draw(model))


@pytest.mark.parametrize("file", sorted((host.ROOT / "example_workflows").glob("*.json")), ids=lambda file: file.stem)
def test_example_workflows(server, file):
    _, ask = server
    assert file.stem in ask("workflow_templates")["orthoneg"]
    known, workflow = ask("object_info"), json.loads(Path(file).read_text())
    graph = {node["id"]: node for node in workflow["nodes"]}
    for number, source, output, target, slot, kind in workflow["links"]:
        inlet, inputs = graph[target]["inputs"][slot], known[graph[target]["type"]]["input"]
        assert known[graph[source]["type"]]["output"][output] == kind == inputs["required"][inlet["name"]][0]
        assert inlet["link"] == number
        assert number in graph[source]["outputs"][output]["links"]
    for node in graph.values():
        required = known[node["type"]]["input"]["required"]
        sockets = {
            name
            for name, (kind, *_) in required.items()
            if kind in ("MODEL", "CLIP", "VAE", "CONDITIONING", "LATENT", "IMAGE")
        }
        assert sockets == {inlet["name"] for inlet in node["inputs"] if inlet["link"]}
        assert len(node["widgets_values"]) >= len(required) - len(sockets)
    sampler = next(node for node in graph.values() if node["type"] == "KSampler")
    feeding = next(link[1] for link in workflow["links"] if link[0] == sampler["inputs"][0]["link"])
    assert graph[feeding]["type"] == "OrthogonalNegativeGuidance"
