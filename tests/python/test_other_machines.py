"""Older drivers and GPUs, and one with no memory pools, as which the simulator poses."""

import os
from pathlib import Path

import pytest

import cushare
from support import ROOT, no_hub, python

pytestmark = pytest.mark.simulator

COMPILE = """
import cushare
out = cushare.Context.primary().alloc(4)
cushare.Context.primary().compile("__global__ void k(int* out) { *out = 7; }").kernel("k").launch(1, 1, out)
assert out.download() == bytes([7, 0, 0, 0])
"""
OLD_MACHINES = {"driver 550": {"CUSHARE_SIM_CUDA": "12.4"}, "V100": {"CUSHARE_SIM_CAPABILITY": "7.0"}}
on_old_machines = pytest.mark.parametrize("machine", OLD_MACHINES.values(), ids=OLD_MACHINES)


def doctor(**settings):
    return python("-m", "cushare", "doctor", **settings)


@on_old_machines
def test_the_demo_runs(machine, tmp_path):
    done = python("-m", "cushare", "demo", "--threads", 2, "--requests", 3, **machine, **no_hub(tmp_path))
    assert done.returncode == 0, done.stderr


def test_every_ptx_file_suits_driver_550():
    folders = [Path(cushare.__file__).parent, ROOT / "src", ROOT / "benches/ragged", ROOT / "tests/kernels"]
    files = [path for folder in folders for path in folder.rglob("*.ptx")]
    program = "import cushare, sys; [cushare.Context.primary().load(path) for path in sys.argv[1:]]"
    done = python("-c", program, *files, **OLD_MACHINES["driver 550"])
    assert len(files) >= 4 and done.returncode == 0, done.stderr


@on_old_machines
def test_an_nvrtc_that_is_too_new_says_what_to_install(machine):
    done = python("-c", COMPILE, **machine)
    assert "NoCompilerError: NVRTC 13.0 is too new" in done.stderr and "nvidia-cuda-nvrtc-cu12" in done.stderr
    report = doctor(**machine).stdout
    assert "PROBLEM  NVRTC 13.0 is too new" in report and "nvidia-cuda-nvrtc-cu12" in report


@on_old_machines
def test_cuda_12s_nvrtc_is_chosen_where_both_are_installed(machine):
    sites = [Path(os.environ[name]).parents[3] for name in ("CUSHARE_NVRTC", "CUSHARE_TEST_NVRTC_12")]
    done = python("-c", f"import sys; sys.path += {list(map(str, sites))}\n{COMPILE}", CUSHARE_NVRTC="", **machine)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("header", "complaint"),
    [
        (".version 9.9\n.target sm_90", "newer than the driver"),
        (".version 1.4\n.target sm_20", "does not have the target"),
        (".version 8.6\n.target sm_100", "this GPU is sm_90"),
        (".version 8.0\n.target sm_91", "no target"),
    ],
)
def test_the_simulator_checks_the_version_and_the_target(ctx, header, complaint):
    with pytest.raises(cushare.CompileError, match=complaint):
        ctx.load(f"{header}\n.address_size 64\n.entry k() {{ ret; }}")


def test_a_gpu_with_no_memory_pools_is_refused_by_name():
    done = python("-c", COMPILE, CUSHARE_SIM_MEMORY_POOLS="0")
    assert "NoDeviceError: device 0 has no stream-ordered memory pools" in done.stderr
    done = doctor(CUSHARE_SIM_MEMORY_POOLS="0")
    assert done.returncode == 1 and "PROBLEM  device 0 has no stream-ordered memory pools" in done.stdout


def test_a_bad_setting_is_named():
    done = doctor(CUSHARE_SIM_CUDA="twelve")
    assert done.returncode == 1 and "CUSHARE_SIM_CUDA" in done.stdout + done.stderr
