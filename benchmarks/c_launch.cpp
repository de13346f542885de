// The host's time for one launch through the C launcher, and for a bare `cuLaunchKernel`.
//
// The bare call has the very function, grid and arguments that the launcher passes, read back from
// a captured graph. Batches are too short to fill the driver's queue, so the GPU's time is left
// out, and the two kinds take turns, so that both see the same machine.

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "gpu.hpp"
#include "linear.h"
#include "rows.h"

namespace {

constexpr int BATCH = 200, ROUNDS = 201, SIZE = 256;

struct KernelNode {  // CUDA_KERNEL_NODE_PARAMS_v1
    void *function;
    unsigned grid[3], block[3], shared_bytes;
    void **arguments, **extra;
};

using Launch = int (*)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                       void *, void **, void **);

template <typename Work>
double microseconds(void *stream, Work work) {
    int failed = 0;
    gpu::call("cuStreamSynchronize", stream);
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < BATCH; i++) failed |= work();
    const auto end = std::chrono::steady_clock::now();
    if (failed) throw std::runtime_error("a launch failed");
    return std::chrono::duration<double, std::micro>(end - start).count() / BATCH;
}

double median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

template <typename Work>
void compare(const char *name, void *stream, Work ours) {
    const auto launch =
        reinterpret_cast<Launch>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel"));
    void *node;
    size_t count = 1;
    KernelNode k;
    gpu::call("cuGraphGetNodes", gpu::capture(stream, ours), &node, &count);
    gpu::call("cuGraphKernelNodeGetParams", node, &k);
    const auto bare = [&] {
        return launch(k.function, k.grid[0], k.grid[1], k.grid[2], k.block[0], k.block[1],
                      k.block[2], k.shared_bytes, stream, k.arguments, nullptr);
    };

    std::vector<double> our_times, bare_times;
    for (int round = 0; round < ROUNDS; round++) {
        our_times.push_back(microseconds(stream, ours));
        bare_times.push_back(microseconds(stream, bare));
    }
    const double our_time = median(our_times), bare_time = median(bare_times);
    std::printf("%-18s %6.3f us, bare %6.3f us, %.3fx\n", name, our_time, bare_time,
                our_time / bare_time);
}

}  // namespace

int main() try {
    char name[256];
    gpu::call("cuInit", 0u);
    gpu::call("cuDeviceGetName", name, int{sizeof name}, 0);
    gpu::call("cuCtxSetCurrent", gpu::create("cuDevicePrimaryCtxRetain", 0));
    std::puts(name);
    if (linear_load() || rows_load()) throw std::runtime_error("cannot load the kernels");

    void *stream = gpu::new_stream();
    const std::vector<float> zeros(SIZE * SIZE);
    const gpu::Buffer<float> input(zeros, stream), output(zeros, stream);
    const tkc_tensor x = {input.data(), TKC_BF16, 2, {SIZE, SIZE}, {SIZE, 1}};
    const tkc_tensor c = {output.data(), TKC_BF16, 2, {SIZE, SIZE}, {SIZE, 1}};
    const tkc_tensor out = {output.data(), TKC_F32, 2, {SIZE, SIZE}, {SIZE, 1}};
    compare("matmul", stream, [&] { return linear_matmul(stream, &x, &x, &c); });
    compare("softmax", stream, [&] { return rows_softmax(stream, &x, &out); });

    // The launcher remembers a thread's last tensor maps. Here it has to encode all three anew.
    tkc_tensor from = x, to = c;
    unsigned calls = 0;
    compare("matmul, new arrays", stream, [&] {
        const unsigned offset = 1024 * (calls++ % 64);
        from.data = static_cast<char *>(x.data) + offset;
        to.data = static_cast<char *>(c.data) + offset;
        return linear_matmul(stream, &from, &from, &to);
    });
    return 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
