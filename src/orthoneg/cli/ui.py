"""`orthoneg ui`."""

import os
import signal
import time
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from ..errors import OrthonegError, first_line, require
from ..generate.request import Request
from .options import loading_options, sampling_options, take_load_options, take_verification, verification_options


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=7860, show_default=True)
@sampling_options
@verification_options
@loading_options
def ui(model: str | None, port: int, **given: Any) -> None:
    """Serve a web page on this machine only."""
    require("gradio", "ui")
    loading, verification = take_load_options(given), take_verification(given)
    with TemporaryDirectory(prefix="orthoneg-") as folder:
        # Gradio serves its cache, which by default it shares with every other Gradio program.
        os.environ.update(GRADIO_TEMP_DIR=str(Path(folder, "cache")), GRADIO_ANALYTICS_ENABLED="False")
        from ..generate.settings import resolve_request
        from ..generate.verifying import open_verifier
        from ..loading.pipelines import open_model, resolve
        from ..ui.page import launch
        from ..ui.studio import Studio

        source, loading = resolve(model, loading)
        if source.preset.image_use == "required reference":
            raise OrthonegError("this model edits a picture, and the page draws from text alone", "model")
        resolve_request(base := Request("", **given), source.preset)  # refuses wrong options before the model loads
        verifier = cache(partial(open_verifier, verification, source.preset, loading.device))
        opened = open_model(source, loading, reserve=verifier().judge.size if verification.judge else 0, quiet=True)
        studio = Studio(opened, base, verifier, Path(folder, "pictures"))
        try:
            launch(studio, port, prevent_thread_lock=True)
        except OSError as error:
            raise OrthonegError(f"cannot listen on port {port}: {first_line(error)[:60]}", "--port") from error
        click.echo(f"Open http://127.0.0.1:{port} in a browser. Ctrl+C stops it.")
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the pictures are removed then too
        with suppress(KeyboardInterrupt):  # Gradio's own wait then gives each open tab 5 s to leave
            while True:
                time.sleep(3600)
        studio.jobs.close()
