// A kernel inside a whole program, as samples are published. A test knows this file's line numbers.
#include <chrono>
#include <cstdio>
#include <thrust/device_vector.h>
#define CHECK(call) \
    do { if (call) printf("failed }"); } while (0)

inline int twice(int value) { return 2 * value; }

__global__ void k(int* out) {
    *out = twice(21); /* } main() { */
}

struct Timer {
    cudaEvent_t start;
    Timer() { cudaEventCreate(&start); }
};

void fill_randomly(int* values, int count) {
    for (int i = 0; i < count; i++) values[i] = rand() % 1'000;
}

namespace app {
template <int THREADS>
void launch(int* out) {
    k<<<1, THREADS>>>(out);
}
}  // namespace app

int main() {
    thrust::device_vector<int> out(1);
    app::launch<1>(out.data().get());
    printf("%c\n", '}');
}
