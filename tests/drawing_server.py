"""A pytest plugin: the page of `orthoneg ui` on the embedded model, served from this process."""

import pytest
from drawing_page import demo_studio, visiting
from loopback import free_port

from orthoneg.ui.page import launch


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    studio, port = demo_studio(tmp_path_factory.mktemp("pictures")), free_port()
    studio.url, page = f"http://127.0.0.1:{port}", launch(studio, port, prevent_thread_lock=True)
    yield studio
    page.close(verbose=False)


@pytest.fixture
def visitor(browser, studio):
    with visiting(browser, studio.url) as visitor:
        yield visitor
