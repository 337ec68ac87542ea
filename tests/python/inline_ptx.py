"""Kernels of a few lines, for the tests of single instructions."""

import numpy as np

PRELUDE = """
#define SHARED(pointer) "r"((unsigned)__cvta_generic_to_shared(pointer))
#define t threadIdx.x
"""


def run(ctx, body, data, like, *, threads=32, blocks=1, headers=(), options=()):
    """Runs `body`, which has the words of `data` in `in` and its thread's index in `t`. Gives what it left in `out`."""
    includes = "".join(f"#include <{header}>\n" for header in headers)
    source = f'{includes}{PRELUDE}extern "C" __global__ void k(const unsigned* in, unsigned* out) {{\n{body}\n}}'
    out = ctx.upload(np.zeros_like(like))
    ctx.compile(source, options).kernel("k").launch(blocks, threads, ctx.upload(np.ascontiguousarray(data)), out)
    return out.download(np.empty_like(like))
