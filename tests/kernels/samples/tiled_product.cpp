// A product of square matrices, whose type and tile are template arguments.
#include <type_traits>

template <class T, unsigned Tile> __global__ void multiply(T* c, const T* a, const T* b, int size) {
    static_assert(std::is_arithmetic<T>::value, "numbers only");
    __shared__ T left[Tile][Tile], right[Tile][Tile];
    int row = blockIdx.y * Tile + threadIdx.y, column = blockIdx.x * Tile + threadIdx.x;
    T sum = 0;
    for (int start = 0; start < size; start += Tile) {
        left[threadIdx.y][threadIdx.x] = a[row * size + start + threadIdx.x];
        right[threadIdx.y][threadIdx.x] = b[(start + threadIdx.y) * size + column];
        __syncthreads();
        for (unsigned k = 0; k < Tile; k++) sum += left[threadIdx.y][k] * right[k][threadIdx.x];
        __syncthreads();
    }
    c[row * size + column] = sum;
}
