"""The server's tests, which ci/test-server runs on the simulator."""

import os

import pytest

import cushare
from servers import CLASSIFIER, EMBEDDER, FOLDERS, RERANKER, serving

# The clients must reach the test's server directly, and nothing else.
os.environ.update(NO_PROXY="127.0.0.1", no_proxy="127.0.0.1", HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1", LANGSMITH_TRACING="false")


@pytest.fixture(scope="session")
def server():
    """Three published models, and two tiny ones: one with prompts, and one that does not normalise."""
    published = ["--model", EMBEDDER, "--model", RERANKER, "--model", CLASSIFIER]
    prompted = ["--model", FOLDERS / "prompt_not_asked_for", "--name", "prompted"]
    plain = ["--model", FOLDERS / "gelu_exact", "--name", "plain"]
    with serving(*published, *prompted, *plain) as started:
        yield started


@pytest.fixture(scope="session")
def embedder():
    with cushare.Encoder(EMBEDDER) as encoder:
        yield encoder


@pytest.fixture(scope="session")
def reranker():
    with cushare.Encoder(RERANKER) as encoder:
        yield encoder


@pytest.fixture(scope="session")
def classifier():
    with cushare.Encoder(CLASSIFIER) as encoder:
        yield encoder
