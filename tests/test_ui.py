"""`orthoneg ui` on the embedded model, in a real browser."""

import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from judge_server import stalling
from PIL import Image
from playwright.sync_api import expect
from saved import pixels, settings

from orthoneg import OrthonegError
from orthoneg.demo.reader import read
from orthoneg.generate import layouts
from orthoneg.generate.request import Request
from orthoneg.loading.options import LoadOptions
from orthoneg.loading.pipelines import open_model, resolve
from orthoneg.ui.page import explain
from orthoneg.ui.studio import Cancelled, Studio, request_from

expect.set_options(timeout=60_000)


@contextmanager
def started(folder, *options):
    (folder / "private.txt").write_text("private")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "orthoneg", "ui", "--model", "demo", "--port", str(port), *options]
    careless = os.environ | {"GRADIO_SERVER_NAME": "0.0.0.0", "GRADIO_ALLOWED_PATHS": str(folder)}
    with subprocess.Popen(command, cwd=folder, env=careless, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert f"http://127.0.0.1:{port}" in process.stdout.readline()
            yield f"http://127.0.0.1:{port}", process, folder
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with started(tmp_path_factory.mktemp("ui"), "--steps", "100") as running:
        yield running


def visit(browser, url):
    page = browser.new_page(viewport={"width": 1400, "height": 1000})
    page.requested = []
    page.on("request", lambda request: page.requested.append(request.url))
    page.goto(url)
    return page


def download(page, path):
    with page.expect_download() as event:
        page.get_by_text("Download the guided picture").click()
    event.value.save_as(path)
    return path


def test_a_visit(served, browser, tmp_path):
    page = visit(browser, served[0])
    page.get_by_label("Show where").check()
    page.get_by_label("Verify").check()
    page.get_by_role("button", name="Draw").click()
    expect(page.locator("#status")).to_contain_text("It is verified after")
    for name in ("plain", "guided", "map"):
        expect(page.locator(f"#{name} img")).to_be_visible()
    file = download(page, tmp_path / "a.png")
    assert not read(Image.open(file)).has("bathtub")
    assert settings(file).items() >= {"negative": "bathtub", "verified": True, "steps": 100}.items()

    page.get_by_label("Verify").uncheck()
    page.get_by_role("slider").press("ArrowLeft")
    page.get_by_role("slider").dispatch_event("pointerup")
    expect(page.locator("#status")).to_contain_text("strength 5.75")

    page.get_by_role("button", name="Sweep").click()
    expect(page.locator("#sweep")).to_contain_text("seed 1")
    page.get_by_role("button", name="Cancel").click()
    page.get_by_label("Keep out").fill("<b>dragon</b>")
    page.get_by_role("button", name="Draw").click()
    expect(page.get_by_text("does not know the word")).to_be_visible()
    expect(page.locator("#sweep img")).to_have_count(0)
    page.get_by_label("Keep out").fill("mirror")
    page.get_by_role("button", name="Sweep").click()
    expect(page.locator("#sweep img")).to_be_visible()
    assert all(url.startswith((served[0], "data:", "blob:")) for url in page.requested)


def test_cancel_and_ctrl_c_while_the_judges_server_stalls(browser, tmp_path):
    with stalling() as server, started(tmp_path, "--judge", server.url) as (url, process, _):
        page = visit(browser, url)
        page.get_by_label("Verify").check()
        page.get_by_role("button", name="Draw").click()
        assert server.stalled.wait(60)
        page.get_by_role("button", name="Cancel").click()
        server.stalled.clear()
        page = visit(browser, url)
        page.get_by_label("Verify").check()
        page.get_by_role("button", name="Draw").click()
        assert server.stalled.wait(60), "the model is free for the next job"
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 0


def test_two_visitors_at_once(served, browser, tmp_path):
    pages = {negative: visit(browser, served[0]) for negative in ("bathtub", "mirror")}
    for negative, page in pages.items():
        page.get_by_label("Keep out").fill(negative)
    for page in pages.values():
        page.get_by_role("button", name="Draw").click()
    for negative, page in pages.items():
        expect(page.locator("#status")).to_contain_text(f"{negative} at strength")
        file = download(page, tmp_path / f"{negative}.png")
        assert (settings(file)["negative"], read(Image.open(file)).has(negative)) == (negative, False)


def test_it_listens_on_loopback_and_serves_only_its_outputs(served, browser):
    url, process, folder = served
    listening = [c.laddr.ip for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"]
    assert listening == ["127.0.0.1"]
    assert browser.new_page().request.get(f"{url}/gradio_api/file={folder}/private.txt").status == 403


@pytest.fixture
def studio(tmp_path):
    model = open_model(*resolve("demo", LoadOptions()))
    return Studio(model, Request(""), None, tmp_path)


def draw(studio, negatives="bathtub", strength=4, visitor="a", progress=lambda *_: None):
    request = request_from(studio.base, "A bathroom", negatives, strength, 1)
    return pixels(studio.draw(visitor, progress, request, False, False)[1])


def test_a_lines_own_strength():
    request = request_from(Request(""), "A room", "sofa = .5\n\nlamp=2,5\nrug", 4, 1)
    assert request.concepts == (("sofa", 0.5), ("lamp", 2.5), ("rug", 4))
    with pytest.raises(ValueError, match="from 0 to 100"):
        request_from(Request(""), "A room", "sofa = -1", 4, 1)


def test_a_line_that_names_nothing_is_no_negative():
    assert request_from(Request(""), "A room", ",\nsofa\n- = 2", 4, 1) == Request("A room", "sofa", 1, 4)
    with pytest.raises(OrthonegError, match="something to keep out"):
        request_from(Request(""), "A room", " , ", 4, 1)


def test_an_error_names_the_pages_labels_and_the_commands_options():
    assert explain(OrthonegError("lower the `strength`", "judge_model")) == "--judge-model: lower the Strength"


def test_a_new_strength_does_not_redraw_the_plain_picture(studio, monkeypatch):
    drawn, draw_batch = [], layouts.draw_batch
    monkeypatch.setattr(layouts, "draw_batch", lambda *a: drawn.append(a[1][0].negative) or draw_batch(*a))
    for strength in (4, 1, 2):
        draw(studio, strength=strength)
    assert drawn == ["bathtub", "", "bathtub", "bathtub"]


def test_a_cancelled_or_failed_job_leaves_the_model_clean(studio):
    before = draw(studio)
    assert np.array_equal(draw(studio, progress=lambda *_: studio.cancel("someone else")), before)
    with pytest.raises(Cancelled):
        draw(studio, "mirror", progress=lambda done, _: done > 0.5 and studio.cancel("a"))
    with pytest.raises(ZeroDivisionError):
        draw(studio, "mirror", progress=lambda done, _: 1 / (done < 0.5))
    assert np.array_equal(draw(studio), before)


def test_jobs_in_two_threads_keep_their_own_guidance(studio):
    texts, together = ["bathtub", "mirror = 2\nbathtub = 0.25"], threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda text: (together.wait(), draw(studio, text, visitor=text))[1], texts))
    assert np.array_equal(results, [draw(studio, text) for text in texts])
