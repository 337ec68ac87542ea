// C = A * B in halves, where A is 32 by `depth` and B is `depth` by 16. Two warps take 16 rows each, and the next tiles
// are on their way to shared memory while the present ones are multiplied.
#include <cuda_fp16.h>

__device__ unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Copies 8 halves, or fills with zeros.
__device__ void copy_async(half* to, const half* from, bool is_inside) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(shared_address(to)), "l"(from), "r"(is_inside ? 16 : 0));
}

extern "C" __global__ void product(const half* a, const half* b, float* c, int depth) {
    __shared__ __align__(16) half left[2][32][16], right[2][16][16];
    int t = threadIdx.x, lane = t % 32, warp = t / 32;
    auto fetch = [&](int stage, int start) {
        int row = t / 2, column = t % 2 * 8;
        copy_async(&left[stage][row][column], a + row * depth + start + column, start + column < depth);
        if (row < 16) copy_async(&right[stage][row][column], b + (start + row) * 16 + column, start + row < depth);
        asm volatile("cp.async.commit_group;");
    };
    float sums[2][4] = {};
    fetch(0, 0);
    for (int start = 0, stage = 0; start < depth; start += 16, stage ^= 1) {
        fetch(stage ^ 1, start + 16);
        asm volatile("cp.async.wait_group 1;" ::: "memory");
        __syncthreads();
        unsigned x[4], y[4];
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                     : "r"(shared_address(&left[stage][warp * 16 + lane % 16][lane / 16 * 8])) : "memory");
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(y[0]), "=r"(y[1]), "=r"(y[2]), "=r"(y[3])
                     : "r"(shared_address(&right[stage][lane % 16][lane / 16 * 8])) : "memory");
        for (int n = 0; n < 2; n++)
            asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                : "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
                : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[2 * n]), "r"(y[2 * n + 1]));
        __syncthreads();
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    for (int n = 0; n < 2; n++)
        for (int i = 0; i < 4; i++)
            c[(warp * 16 + lane / 4 + i / 2 * 8) * 16 + n * 8 + lane % 4 * 2 + i % 2] = sums[n][i];
}
