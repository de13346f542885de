// The host's time for one launch through the C launcher, against a bare `cuLaunchKernel`.

#include "c_timing.hpp"
#include "linear.h"
#include "rows.h"

int main() try {
    using timing::compare;
    constexpr int SIZE = 256;
    timing::start();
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
