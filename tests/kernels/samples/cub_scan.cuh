// A running sum within one block, with CUB.
#pragma once
#include <cub/block/block_scan.cuh>

namespace scans {
__global__ void inclusive(int* values) {
    using Scan = cub::BlockScan<int, 64>;
    __shared__ Scan::TempStorage storage;
    int value = values[threadIdx.x];
    Scan(storage).InclusiveSum(value, value);
    values[threadIdx.x] = value;
}
}
