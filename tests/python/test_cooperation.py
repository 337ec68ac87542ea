"""Asynchronous copies and barriers within a block."""

import numpy as np
import pytest

import cushare
from inline_ptx import run
from support import ints, own_process, same


@pytest.mark.parametrize(("cache", "size"), [("ca", 4), ("ca", 8), ("ca", 16), ("cg", 16)])
def test_a_copy_fills_what_its_source_lacks_with_zeros(ctx, cache, size):
    data = np.arange(1, 513).astype("u1").reshape(32, 16) | 1
    body = f"""__shared__ uint4 tile[32]; tile[t] = {{~0u, ~0u, ~0u, ~0u}};
        asm volatile("cp.async.{cache}.shared.global.L2::128B [%0], [%1], {size}, %2; cp.async.wait_all;"
                     :: SHARED(tile + t), "l"(in + 4 * t), "r"(t % {size + 1}) : "memory");
        ((uint4*)out)[t] = tile[t];"""
    expected = np.where(np.arange(16) < ints(32)[:, None] % (size + 1), data, 0)
    expected[:, size:] = 255
    same(run(ctx, body, data, data), expected)


def test_a_copy_told_to_ignore_its_source_does_not_touch_it(ctx):
    body = """__shared__ unsigned tile[32];
        asm volatile("{ .reg .pred p; setp.ge.u32 p, %2, 5; cp.async.ca.shared.global [%0], [%1], 4, p; }"
                     "cp.async.wait_all;" :: SHARED(tile + t), "l"(in + t), "r"(t) : "memory");
        out[t] = tile[t];"""
    same(run(ctx, body, ints(5, 1), ints(32)), [1, 2, 3, 4, 5] + [0] * 27)


@pytest.mark.simulator
def test_a_copy_lands_only_at_the_wait_for_its_group(ctx):
    body = """__shared__ volatile unsigned tile[3];
        for (int i = 0; i < 3; i++) {
            tile[i] = 0;
            asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: SHARED((void*)(tile + i)), "l"(in + i));
            if (i < 2) asm volatile("cp.async.commit_group;");
        }
        #define AFTER(wait) asm volatile(wait ::: "memory"); *out++ = tile[0] + tile[1] + tile[2];
        AFTER("bar.sync 0;") AFTER("cp.async.wait_group 2;") AFTER("cp.async.wait_group 1;")
        AFTER("cp.async.wait_group 0;") AFTER("cp.async.wait_all;")"""
    same(run(ctx, body, np.int32([1, 10, 100]), ints(5), threads=1), [0, 0, 1, 11, 111])


LIBRARY_COPIES = {
    "cooperative groups": "cg::memcpy_async(block, tile, in + 64 * round, SIZE); cg::wait(block);",
    "barrier": "cuda::memcpy_async(block, tile, in + 64 * round, SIZE, barrier); barrier.arrive_and_wait();",
    "pipeline": """pipeline.producer_acquire(); cuda::memcpy_async(block, tile, in + 64 * round, SIZE, pipeline);
                   pipeline.producer_commit(); pipeline.consumer_wait(); pipeline.consumer_release();""",
}


@pytest.mark.parametrize("alignment", [4, 16])
@pytest.mark.parametrize("copy", LIBRARY_COPIES.values(), ids=LIBRARY_COPIES)
def test_the_libraries_asynchronous_copies(ctx, copy, alignment):
    body = f"""namespace cg = cooperative_groups;
        #define SIZE cuda::aligned_size_t<{alignment}>(256)
        __shared__ __align__(16) unsigned tile[64];
        __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
        __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
        auto block = cg::this_thread_block();
        if (t == 0) init(&barrier, 64);
        auto pipeline = cuda::make_pipeline(block, &state);
        for (int round = 0; round < 5; round++) {{
            block.sync();
            {copy}
            out[64 * round + t] = tile[63 - t];
        }}"""
    headers = ["cooperative_groups.h", "cooperative_groups/memcpy_async.h", "cuda/barrier", "cuda/pipeline"]
    got = run(ctx, body, ints(320), ints(320), threads=64, headers=headers)
    same(got, ints(320).reshape(5, 64)[:, ::-1].ravel())


@pytest.mark.simulator
def test_a_bulk_copy_lands_only_when_its_barrier_is_tested(ctx):
    body = """__shared__ uint4 tile; __shared__ unsigned long long barrier;
        unsigned is_chosen;
        asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(is_chosen));
        if (!is_chosen) return;
        atomicAdd(out + 5, 1);
        tile.x = 0;
        asm volatile("mbarrier.init.shared.b64 [%1], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%1], 16;"
                     "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2], 16, [%1];"
                     :: SHARED(&tile), SHARED(&barrier), "l"(in) : "memory");
        out[4] = tile.x;
        asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%1], 0; @!p bra again; }"
                     "cp.async.bulk.global.shared::cta.bulk_group [%2], [%0], 16;"
                     "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"
                     :: SHARED(&tile), SHARED(&barrier), "l"(out) : "memory");"""
    same(run(ctx, body, ints(4, 7), ints(6)), [7, 8, 9, 10, 0, 1])


def test_named_barriers_hand_tiles_from_a_producer_to_a_consumer(ctx):
    body = """__shared__ unsigned tile[32];
        for (int round = 0; round < 4; round++) {
            if (t < 32) {
                asm volatile("bar.arrive 1, 64; bar.sync 2, 64;" ::: "memory");
                out[round * 32 + t] = tile[31 - t];
            } else if (t < 64) {
                asm volatile("bar.sync 1, 64;" ::: "memory");
                tile[t - 32] = in[round * 32 + t - 32];
                asm volatile("bar.arrive 2, 64;" ::: "memory");
            }
        }
        __syncthreads();"""
    same(run(ctx, body, ints(128), ints(128), threads=96), ints(128).reshape(4, 32)[:, ::-1].ravel())


def test_each_named_barrier_counts_its_own_votes(ctx):
    body = """asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; bar.red.popc.u32 %0, %1, 64, p; }"
                           : "=r"(out[t]) : "r"(1 + t / 64), "r"(in[t]));"""
    same(run(ctx, body, (ints(128) < 70).astype("i4"), ints(128), threads=128), [64] * 64 + [6] * 64)


@pytest.mark.simulator
@own_process(clean=False)
def test_threads_that_wait_for_each_other_fault_instead_of_hanging():
    body = 'asm volatile("bar.sync %0, 64;" :: "r"(1 + t / 32));'
    with pytest.raises(cushare.FatalError, match=r"hangs.*\[1, 2\]"):
        run(cushare.Context.primary(), body, ints(1), ints(1), threads=64)


def test_hints_change_no_result(ctx):
    body = """asm volatile("griddepcontrol.wait; prefetch.global.L2 [%0];" :: "l"(in + t));
        asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
                     "ld.global.nc.L1::no_allocate.L2::cache_hint.u32 %0, [%1], policy; }"
                     : "=r"(out[t]) : "l"(in + t));
        asm volatile("griddepcontrol.launch_dependents;");"""
    same(run(ctx, body, ints(32, 1), ints(32)), ints(32, 1))
