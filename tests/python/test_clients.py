"""Other CUDA libraries, unchanged, beside cushare. On the simulator they run under `python -m cushare simulate`."""

import importlib.util
import sys

import pytest

import driver
from support import HERE, python

SIMULATE = ("-m", "cushare", "simulate")


@pytest.mark.parametrize("client", ["cuda_bindings", "cuda_core", "numba"])
def test_a_client_shares_a_context_a_stream_and_a_buffer(client):
    if importlib.util.find_spec("numba_cuda") is None:
        pytest.skip("`ci/test-python clients` installs the clients")
    prefix = (*SIMULATE, sys.executable) if driver.SIMULATED else ()
    done = python(*prefix, HERE / f"clients/with_{client}.py")
    assert done.returncode == 0, done.stderr


@pytest.mark.simulator
def test_simulate_passes_arguments_and_the_status_on():
    program = "import ctypes, sys; print(sys.argv[1:]); sys.exit(3 + ctypes.CDLL('libcuda.so.1').cuInit(0))"
    done = python(*SIMULATE, sys.executable, "-c", program, "--help", "a b;$c", CUSHARE_DRIVER="")
    assert (done.returncode, done.stdout) == (3, "['--help', 'a b;$c']\n")
    done = python(*SIMULATE, "no such program")
    assert done.returncode == 1 and "`no such program` could not be started" in done.stderr


@pytest.mark.simulator
def test_a_function_that_is_refused_is_named():
    program = "import driver; assert driver.attempt('cuTexObjectCreate', 0, 0, 0, 0) == 801"
    done = python("-c", program)
    assert done.returncode == 0 and "does not support cuTexObjectCreate" in done.stderr
