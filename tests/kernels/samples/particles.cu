// Structs, in an array and by value, written as for nvcc: with the runtime's header, and a function for the host.
#include <cuda_runtime.h>
#include <iostream>

struct Particle { float3 position; float speed; };
struct Step { float3 direction; float time; uint32_t count; };

inline int blocksFor(int count) { return (count + 31) / 32; }

__global__ void advance(Particle* particles, Step step) {
    uint index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= step.count) return;
    Particle& particle = particles[index];
    float distance = particle.speed * step.time;
    particle.position.x += step.direction.x * distance;
    particle.position.y += step.direction.y * distance;
    particle.position.z += step.direction.z * distance;
}
