"""The suite runs on the driver that CUSHARE_DRIVER names: `sim` for the simulator, or unset for a real GPU."""

import gc
import os
import signal

import pytest

import cushare
import driver
import support

# Streams that share a hardware queue hold each other up, which tests that stall a stream would take for a bug.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
# A shell starts a background job with Ctrl-C ignored, and Python then installs no handler.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    config.addinivalue_line("markers", "simulator: needs two devices or the simulator's controls")
    config.addinivalue_line("markers", "gpu: needs a real GPU and the libraries that use one")


def pytest_runtest_setup(item):
    if item.get_closest_marker("simulator") and not driver.SIMULATED:
        pytest.skip(f"{item.name} is not run on a GPU: it needs two devices or the simulator's controls")
    if item.get_closest_marker("gpu") and driver.SIMULATED:
        pytest.skip(f"{item.name} needs a real GPU")


@pytest.fixture(autouse=True)
def nothing_left_behind():
    # The check's collections then go through only what this test makes, and not all that the libraries define.
    gc.freeze()
    before = driver.current()
    yield
    support.assert_clean()
    assert driver.current() == before


@pytest.fixture
def context_preserved(nothing_left_behind):
    """For tests whose references use PyTorch, which leaves a context current even when it works on the CPU."""
    with cushare.preserve_context():
        yield


@pytest.fixture
def ctx():
    return cushare.Context.primary(0)


@pytest.fixture
def other():
    """A second context on the same device."""
    with driver.foreign_context() as handle:
        borrowed = cushare.Context.borrow(handle)
        yield borrowed
        borrowed.close()


@pytest.fixture
def kernels(ctx):
    loaded = support.Kernels(ctx)
    yield loaded
    loaded.close()


@pytest.fixture
def gate(ctx, kernels):
    made = support.Gate(ctx, kernels)
    yield made
    made.close()
