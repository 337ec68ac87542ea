"""The memory of a pipeline from an ONNX file, and its end while runs are in flight."""

import re
from pathlib import Path

import numpy as np
import pytest

import cushare
import driver
from onnx_support import TINY, close_to, dense, floats, onnx, read_examples, serve, with_onnxruntime
from support import live, on_threads, python, same

MIB = 1 << 20


def host_mib():
    return int(re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[1]) >> 10


def device_mib(ctx):
    with ctx:
        return -driver.free_memory() // MIB


def test_loading_again_does_not_grow_memory(ctx, tmp_path):
    made, weights = dense(3072)
    path = tmp_path / "model.onnx"
    onnx.save(made, path)
    levels = []
    for _ in range(10):
        with cushare.Pipeline.from_onnx(ctx, path, lanes=2, max_sizes={"batch": 2}) as pipeline:
            for _ in range(4):
                same(pipeline.run(floats(1, 3072)), floats(1, 3072) @ weights)
        assert live() == {}
        levels.append((host_mib(), device_mib(ctx)))
    # The last six loads would have leaked six times the weights.
    assert np.max(np.subtract(levels[-1], levels[3])) < 2 * weights.nbytes // MIB, levels


@pytest.mark.gpu
def test_lanes_share_one_copy_of_the_weights(ctx, tmp_path):
    def mib_of_three_more_lanes(width):
        made, weights = dense(width)
        levels = []
        for lanes in (1, 4):
            with serve(ctx, tmp_path, made, lanes=lanes, max_sizes={"batch": 1}) as pipeline:
                pipeline.warm_up_all()
                same(pipeline.run(floats(1, width)), floats(1, width) @ weights)
                levels.append(device_mib(ctx))
            assert live() == {}
        return levels[1] - levels[0]

    # A lane costs about 90 MiB whatever the model. Three more copies of the large weights would add 768.
    with_small_weights = mib_of_three_more_lanes(512)
    assert mib_of_three_more_lanes(8192) - with_small_weights < 256


def test_closing_with_runs_in_flight_gives_each_caller_its_answer_or_an_error(ctx):
    requests, expected = read_examples(TINY.with_suffix(".txt"))
    pipeline = cushare.Pipeline.from_onnx(ctx, TINY)

    def caller(index):
        with pytest.raises(cushare.ClosedError):
            for turn in range(100_000):
                close_to(pipeline.run(requests[index]), expected[index])
                if (index, turn) == (0, 5):
                    pipeline.close()

    on_threads(len(requests), caller)


@pytest.mark.parametrize("ending", ["pass", "pipeline.close()", "sys.exit()"])
def test_exit_with_runs_in_flight_is_quiet(ending):
    program = f"""if True:
        import contextlib, sys, threading, numpy as np, cushare
        pipeline = cushare.Pipeline.from_onnx(cushare.Context.primary(0), {str(TINY)!r})
        running = threading.Barrier(5)

        def caller():
            pipeline.run(np.ones(64, np.int32))
            running.wait()
            with contextlib.suppress(cushare.CudaError):
                while True:
                    pipeline.run_many([np.ones(64, np.int32)] * 16)

        for _ in range(4):
            threading.Thread(target=caller, daemon=True).start()
        running.wait()
        pipeline.run(np.ones(3, np.int32))
        {ending}
    """
    result = python("-c", program, PYTHONPATH=with_onnxruntime())
    assert (result.returncode, result.stderr) == (0, "")
