"""The process of `orthoneg ui`: what it prints, what it serves, and how it stops."""

import os
import signal
import subprocess
import sys

import psutil
from drawing_page import visiting
from judge_server import stalling
from loopback import free_port
from saved import settings


def test_it_is_quiet_serves_only_its_pictures_on_loopback_and_stops_while_the_judge_stalls(browser, tmp_path):
    (private := tmp_path / "private.txt").write_text("private")
    (scratch := tmp_path / "scratch").mkdir()
    url = f"http://127.0.0.1:{(port := free_port())}"
    careless = {"GRADIO_SERVER_NAME": "0.0.0.0", "GRADIO_ALLOWED_PATHS": str(tmp_path), "TMPDIR": str(scratch)}
    how = {"cwd": tmp_path, "env": os.environ | careless, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-m", "orthoneg", "ui", "--model", "demo", "--port", str(port), "--steps", "5"]
    with stalling() as judge, subprocess.Popen([*command, "--judge", judge.url], text=True, **how) as process:
        try:
            assert url in process.stdout.readline()
            connections = psutil.Process(process.pid).net_connections()
            assert [one.laddr.ip for one in connections if one.status == "LISTEN"] == ["127.0.0.1"]
            with visiting(browser, url) as visitor:
                visitor.press()
                assert settings(visitor.download(tmp_path / "a.png"))["steps"] == 5
                assert len(list(scratch.rglob("*.png"))) == 2
                assert visitor.page.request.get(f"{url}/gradio_api/file={private}").status == 403
                upload = {"files": {"name": "a.txt", "mimeType": "text/plain", "buffer": b"text"}}
                assert visitor.page.request.post(f"{url}/gradio_api/upload", multipart=upload).status == 413
                visitor.box("Verify").check()
                visitor.button("Draw").click()
                assert judge.stalled.wait(120)
                process.send_signal(signal.SIGINT)
                out, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, out, err) == (0, "", "Running on cpu in float32. Offloading: none.\n")
    assert not list(scratch.rglob("*.png"))
