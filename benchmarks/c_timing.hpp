// The host's time for a call of the C launcher, and for its launches as bare `cuLaunchKernel`s.
//
// The bare calls have the very functions, grids and arguments that the launcher passes, read back
// from a captured graph. Batches are too short to fill the driver's queue, so the GPU's time is
// left out, and the two kinds take turns, so that both see the same machine.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "gpu.hpp"

namespace timing {

constexpr size_t LAUNCHES_IN_A_BATCH = 200, ROUNDS = 201;

struct KernelNode {  // CUDA_KERNEL_NODE_PARAMS_v1
    void *function;
    unsigned grid[3], block[3], shared_bytes;
    void **arguments, **extra;
};

using Launch = int (*)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                       void *, void **, void **);

// Make the first GPU current, and print its name.
inline void start() {
    char name[256];
    gpu::call("cuInit", 0u);
    gpu::call("cuDeviceGetName", name, int{sizeof name}, 0);
    gpu::call("cuCtxSetCurrent", gpu::create("cuDevicePrimaryCtxRetain", 0));
    std::puts(name);
}

inline std::vector<KernelNode> launches_of(void *graph) {
    size_t count = 0;
    gpu::call("cuGraphGetNodes", graph, static_cast<void **>(nullptr), &count);
    std::vector<void *> nodes(count);
    gpu::call("cuGraphGetNodes", graph, nodes.data(), &count);
    std::vector<KernelNode> launches(count);
    for (size_t i = 0; i < count; i++)
        gpu::call("cuGraphKernelNodeGetParams", nodes[i], &launches[i]);
    return launches;
}

template <typename Work>
double microseconds(void *stream, size_t calls, Work work) {
    int failed = 0;
    gpu::call("cuStreamSynchronize", stream);
    const auto start = std::chrono::steady_clock::now();
    for (size_t i = 0; i < calls; i++) failed |= work();
    const auto end = std::chrono::steady_clock::now();
    if (failed) throw std::runtime_error("a launch failed");
    return std::chrono::duration<double, std::micro>(end - start).count() / calls;
}

inline double median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

template <typename Work>
void compare(const char *name, void *stream, Work ours) {
    const auto launch =
        reinterpret_cast<Launch>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel"));
    const std::vector<KernelNode> launches = launches_of(gpu::capture(stream, ours));
    if (launches.empty()) throw std::runtime_error("nothing was launched");
    const auto bare = [&] {
        int failed = 0;
        for (const KernelNode &k : launches)
            failed |= launch(k.function, k.grid[0], k.grid[1], k.grid[2], k.block[0], k.block[1],
                             k.block[2], k.shared_bytes, stream, k.arguments, nullptr);
        return failed;
    };

    const size_t calls = std::max<size_t>(LAUNCHES_IN_A_BATCH / launches.size(), 1);
    std::vector<double> our_times, bare_times;
    for (size_t round = 0; round < ROUNDS; round++) {
        our_times.push_back(microseconds(stream, calls, ours));
        bare_times.push_back(microseconds(stream, calls, bare));
    }
    const double our_time = median(our_times), bare_time = median(bare_times);
    std::printf("%-28s %3zu launches %8.3f us, bare %8.3f us, %.3fx\n", name, launches.size(),
                our_time, bare_time, our_time / bare_time);
}

}  // namespace timing
