// The host's time for a call of an op through the C launcher, against its bare launches.

#include <cstdint>

#include "c_op.h"
#include "c_timing.hpp"

namespace {

constexpr int64_t B = 64, W = 256, L = 64, T = 64;

void require(int status) {
    if (status) throw std::runtime_error(c_op_error());
}

}  // namespace

int main() try {
    timing::start();
    require(c_op_load());
    void *stream = gpu::new_stream();
    const std::vector<uint16_t> zeros(L * B * T * W);
    const gpu::Buffer<uint16_t> inputs(zeros, stream), kept(zeros, stream);
    const gpu::Buffer<uint16_t> output(zeros, stream), scratch(zeros, stream);

    const tkc_tensor x = {inputs.data(), TKC_BF16, 2, {B, W}, {W, 1}};
    const tkc_tensor gain = {inputs.data(), TKC_BF16, 1, {W}, {1}};
    const tkc_tensor w = {inputs.data(), TKC_BF16, 2, {W, W}, {W, 1}};
    tkc_tensor gains = {inputs.data(), TKC_BF16, 3, {L, 2, W}, {2 * W, W, 1}};
    tkc_tensor weights = {inputs.data(), TKC_BF16, 4, {L, 6, W, W}, {6 * W * W, W * W, W, 1}};
    tkc_tensor cache = {kept.data(), TKC_BF16, 4, {L, B, T, W}, {B * T * W, T * W, W, 1}};
    const tkc_tensor out = {output.data(), TKC_BF16, 2, {B, W}, {W, 1}};
    const auto step = [&](int position, void *workspace) {
        return c_op_step(stream, &x, &gains, &weights, &cache, position, &out, workspace);
    };
    require(step(0, scratch.data()));

    int calls = 0;
    timing::compare("norm and matmul", stream, [&] {
        return c_op_normed_linear(stream, &x, &gain, &w, &out, scratch.data());
    });
    // A layer has six matrices of weights, each with a tensor map of its own.
    timing::compare("64 layers", stream, [&] { return step(0, scratch.data()); });
    gains.shape[0] = weights.shape[0] = cache.shape[0] = 16;
    timing::compare("16 layers", stream, [&] { return step(0, scratch.data()); });
    // A position past the cache is masked.
    timing::compare("16 layers, a new position", stream, [&] {
        return step(++calls, scratch.data());
    });
    // No launch has been seen before, so each is checked in full, and its tensor maps are encoded.
    timing::compare("16 layers, new arrays", stream, [&] {
        return step(0, static_cast<char *>(scratch.data()) + 256 * ++calls);
    });
    return 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
