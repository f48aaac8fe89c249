"""ComfyUI's real server on loopback, with the registry's archive in its custom_nodes."""

import ast
import json
import time

import host
import pytest
import requests
from encoders import Clip
from reference import assert_matches
from safetensors.torch import load_file
from small_models import build, ends, skip_without
from two_branches import literal

WIDGETS = ("INT", "FLOAT", "FLOAT,INT", "STRING", "BOOLEAN", "COMBO", "COMFY_DYNAMICCOMBO_V3")
SAMPLERS = ("KSampler", "KSamplerAdvanced", "SamplerCustom", "CFGGuider", "BasicGuider")
NEWER = {"ltx2_5": "LTXAV", "minimax_h3": "MiniMaxH3", "anima_turbo": "Anima", "krea2_turbo": "Krea2"}
TEXT_NODE = "OrthonegNegativePrompt"
TEMPLATES = sorted((host.ROOT / "example_workflows").glob("*.json"))
STORED = sorted((host.ROOT / "tests/stored/workflows-1").glob("*.json"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    base, session = tmp_path_factory.mktemp("comfyui"), requests.Session()
    session.trust_env = False
    with host.serving(base, "small_loaders.py") as address:
        yield (
            base,
            lambda path, **post: session.request("POST" if post else "GET", f"{address}/{path}", json=post or None),
        )


@pytest.fixture(scope="module")
def known(server):
    return server[1]("object_info").json()


def every_input(inputs):
    return inputs["required"] | inputs.get("optional", {})


def queued(server, name, prompt, negative, node, typed=None, **rewired):
    """`typed` are more inputs of our node, and `rewired` other links to the sampler."""
    base, ask = server
    sampling = {"seed": 0, "steps": 2, "cfg": 1.0, "sampler_name": "euler", "scheduler": "simple", "denoise": 1.0}
    links = {"model": ["4", 0], "positive": ["2", 0], "negative": ["2", 0], "latent_image": ["1", 2]}
    own = {"clip": ["1", 1], "negative": negative, "strength": 1}
    if node == "OrthogonalNegativeGuidance":
        own = {"negative": ["3", 0], "strength": -1, "start_percent": -1, "end_percent": 1}
    graph = [
        ("SmallModel", {"name": name}),
        *(("CLIPTextEncode", {"clip": ["1", 1], "text": text}) for text in (prompt, negative)),
        (node, {"model": ["1", 0]} | own | (typed or {})),
        ("KSampler", sampling | links | rewired),
        ("SaveLatent", {"samples": ["5", 0], "filename_prefix": "drawn"}),
    ]
    workflow = {str(key): {"class_type": kind, "inputs": inputs} for key, (kind, inputs) in enumerate(graph, 1)}
    job = ask("prompt", prompt=workflow).json()["prompt_id"]
    history = next(found for _ in range(600) if (found := ask(f"history/{job}").json()) or time.sleep(0.1))
    assert history[job]["status"]["status_str"] == "success", json.dumps(history)
    return load_file(max((base / "output").glob("drawn*.latent")))["latent_tensor"]


@pytest.mark.parametrize("node", ["OrthogonalNegativeGuidance", "OrthonegNegativePrompt"])
def test_sd3s_texts_are_read_from_the_workflow_that_is_running(server, draw, node):
    model, clip = build("SD3"), Clip("SD3")
    for prompt, words in (("the small room", 3), ("room", 1)):  # the second time, our node's output is cached
        expected = draw(literal(model, [(clip("table"), 2)], counted=(ends(words), ends(1))), clip(prompt))
        assert_matches(queued(server, "SD3", prompt, "table", node), expected, draw(model, clip(prompt)))


@pytest.mark.parametrize("node", ["OrthogonalNegativeGuidance", "OrthonegNegativePrompt"])
def test_an_empty_box_gives_the_plain_picture(server, draw, node):
    assert_matches(queued(server, "Flux", "room", "", node), draw(build("Flux"), Clip("Flux")("room")))
    assert "orthoneg: Off: the negative names nothing." in (server[0] / "log").read_text()


def latest_report(server):
    return [line for line in (server[0] / "log").read_text().splitlines() if "orthoneg: " in line][-1]


@pytest.mark.parametrize(("as_typed", "left"), [(False, "the room"), (True, "the room without a chair")])
def test_sd3_finds_where_a_prompt_from_the_text_node_ends(server, draw, as_typed, left):
    typed = {"prompt": "the room without a chair", "literal": as_typed}
    got = queued(server, "SD3", "", "table", TEXT_NODE, typed, positive=["4", 1])
    assert "padding counts" not in latest_report(server)
    expected = queued(server, "SD3", left, "table" if as_typed else "table, chair", TEXT_NODE)
    assert_matches(got, expected, draw(build("SD3"), Clip("SD3")(left)))


def test_a_prompt_or_an_output_that_goes_nowhere_is_told(server, draw):
    typed, model, clip = {"prompt": "the room without a table"}, build("Flux"), Clip("Flux")
    unconnected = queued(server, "Flux", "the room", "", TEXT_NODE, typed)
    assert "the positive output is not connected" in latest_report(server)
    connected = queued(server, "Flux", "dog", "", TEXT_NODE, typed, positive=["4", 1])  # the node's inputs are the same
    assert_matches(connected, unconnected, draw(model, clip("the room")))
    assert 'Moved "table"' in latest_report(server)
    assert "not connected" not in latest_report(server)
    with pytest.raises(AssertionError, match="connect this node's MODEL output"):
        queued(server, "Flux", "dog", "", TEXT_NODE, typed, positive=["4", 1], model=["1", 0])
    assert_matches(queued(server, "Flux", "dog", "", TEXT_NODE, positive=["4", 1]), draw(model, clip("")))
    assert "the prompt is empty" in latest_report(server)


def test_a_negation_in_another_nodes_prompt_is_pointed_out(server):
    for as_typed in (False, True):
        queued(server, "Flux", "the room without a chair", "table", TEXT_NODE, {"literal": as_typed})
        assert ('The prompt asks for no "chair"' in latest_report(server)) != as_typed


def test_each_node_has_a_help_page(server, known):
    ours = [name for name, node in known.items() if node["python_module"] == "custom_nodes.orthoneg"]
    assert len(ours) == 4
    for name in ours:
        assert "## If nothing happens" in server[1](f"extensions/orthoneg/docs/{name}.md").text


def test_the_archive_installs_nothing_and_has_nothing_that_the_registry_bans(server):
    folder = server[0] / "custom_nodes/orthoneg"
    assert all(line.startswith("#") for line in (folder / "requirements.txt").read_text().splitlines())
    assert sum(file.stat().st_size for file in folder.rglob("*") if "__pycache__" not in str(file)) < 1e6
    parts = [part for file in folder.rglob("*.py") for part in ast.walk(ast.parse(file.read_text()))]
    assert not {getattr(part, field, None) for part in parts for field in ("id", "name", "module")} & {
        "exec",
        "eval",
        "subprocess",
    }


@pytest.mark.parametrize("file", TEMPLATES, ids=lambda file: file.stem)
def test_templates_have_a_thumbnail_a_note_and_links_to_their_models(server, file):
    ask, graph = server[1], json.loads(file.read_text())["nodes"]
    assert file.stem in ask("workflow_templates").json()["orthoneg"]
    assert ask(f"api/workflow_templates/orthoneg/{file.stem}.jpg").content.startswith(b"\xff\xd8")
    (note,) = (node["widgets_values"][0] for node in graph if node["type"] == "MarkdownNote")
    for node in (node for node in graph if "Loader" in node["type"]):
        models = node["properties"]["models"]
        assert [x["name"] for x in models] == [x for x in node["widgets_values"] if str(x).endswith(".safetensors")]
        assert all(x["url"].endswith(x["name"]) and x["url"] in note for x in models)


@pytest.mark.parametrize("file", TEMPLATES + STORED, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_workflows_fit_the_nodes(known, file):
    if file.stem in ("ltx2_5", "minimax_h3"):  # they have nodes of their own
        skip_without(NEWER[file.stem])
    workflow = json.loads(file.read_text())
    graph = {node["id"]: node for node in workflow["nodes"] if node["type"] != "MarkdownNote"}
    for number, source, output, target, slot, kind in workflow["links"]:
        inlet, inputs = graph[target]["inputs"][slot], known[graph[target]["type"]]["input"]
        assert known[graph[source]["type"]]["output"][output] == kind == every_input(inputs)[inlet["name"]][0]
        assert inlet["link"] == number
        assert number in graph[source]["outputs"][output]["links"]
    for node in graph.values():
        required, optional = (known[node["type"]]["input"].get(part, {}) for part in ("required", "optional"))
        sockets = {name for name, (kind, *_) in required.items() if isinstance(kind, str) and kind not in WIDGETS}
        assert sockets == {inlet["name"] for inlet in node["inputs"] if inlet["link"]} - optional.keys()
        assert len(node["widgets_values"]) >= len(required) - len(sockets)
    samplers = [node for node in graph.values() if node["type"] in SAMPLERS]
    feeding = {graph[link[1]]["type"] for link in workflow["links"] for x in samplers if link[3:5] == [x["id"], 0]}
    assert feeding == {"OrthogonalNegativeGuidance" if file in STORED else "OrthonegNegativePrompt"}


@pytest.mark.parametrize("file", TEMPLATES, ids=lambda file: file.stem)
def test_the_server_accepts_each_template(server, known, file):
    """It then fails to load the models, which are empty files."""
    skip_without(NEWER.get(file.stem, "Flux"))
    (base, ask), workflow, prompt = server, json.loads(file.read_text()), {}
    links = {number: [str(source), output] for number, source, output, *_ in workflow["links"]}
    for node in (node for node in workflow["nodes"] if node["type"] != "MarkdownNote"):
        for model in node["properties"].get("models", ()):
            (folder := base / "models" / model["directory"]).mkdir(parents=True, exist_ok=True)
            (folder / model["name"]).touch()
        inputs = every_input(known[node["type"]]["input"])
        widgets = [name for name, (kind, *_) in inputs.items() if isinstance(kind, list) or kind in WIDGETS]
        values = dict(zip(widgets, (x for x in node["widgets_values"] if x != "fixed"), strict=False))
        values |= {inlet["name"]: links[inlet["link"]] for inlet in node["inputs"]}
        prompt[str(node["id"])] = {"class_type": node["type"], "inputs": values}
    assert ask("prompt", prompt=prompt).json()["node_errors"] == {}
