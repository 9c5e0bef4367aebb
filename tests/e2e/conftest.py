import resource

import openai
import pytest
from harness import POCKET, Server


@pytest.fixture(scope="session")
def server():
    """The bundled model with a window of 4096 tokens, shared by tests that leave it running."""
    with Server(POCKET, "-c", 4096, "--alias", "pocket,toys/pocket") as running:
        yield running
        assert running.stop() == 0, running.log


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as opened:
        yield opened


@pytest.fixture
def many_descriptors():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < 4096:
        pytest.skip("too few file descriptors are allowed")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
