import host
import pytest
import torch


@pytest.fixture(scope="session", autouse=True)
def nodes():
    nodes = host.start()
    import comfy.utils

    comfy.utils.PROGRESS_BAR_ENABLED = False
    return nodes


@pytest.fixture(autouse=True)
def as_in_the_server():
    with torch.inference_mode():
        yield
