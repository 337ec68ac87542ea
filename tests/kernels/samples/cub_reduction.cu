// A block's maximum, with CUB.
#include <cub/block/block_reduce.cuh>

struct Larger {
    template <class T> __device__ T operator()(T a, T b) const { return a < b ? b : a; }
};

template <class T, int Threads> __global__ void blockMax(const T* values, T* maxima) {
    using Reduce = cub::BlockReduce<T, Threads>;
    __shared__ typename Reduce::TempStorage storage;
    T largest = Reduce(storage).Reduce(values[blockIdx.x * Threads + threadIdx.x], Larger());
    if (threadIdx.x == 0) maxima[blockIdx.x] = largest;
}
