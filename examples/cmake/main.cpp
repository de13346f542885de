// softmax(a @ b) on the GPU, checked against the CPU: in a captured graph, and then from eight
// threads that share two contexts.

#include <cmath>
#include <cstdio>
#include <cstring>
#include <future>
#include <random>

#include "gpu.hpp"
#include "linear.h"
#include "rows.h"

namespace {

constexpr int M = 200, N = 328, K = 136;

using bf16 = uint16_t;  // the high half of a float

float to_float(bf16 half) {
    const uint32_t bits = uint32_t{half} << 16;
    float value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
}

// Each is -1, 0 or 1, so that the product is exact.
std::vector<bf16> random_matrix(int size, unsigned seed) {
    constexpr bf16 choices[] = {0xbf80, 0, 0x3f80};
    std::mt19937 generator(seed);
    std::vector<bf16> values(size);
    for (bf16 &value : values) value = choices[generator() % 3];
    return values;
}

tkc_tensor matrix(void *data, int32_t dtype, int rows, int columns) {
    return {data, dtype, 2, {rows, columns}, {columns, 1}};
}

class Layer {
  public:
    Layer(void *stream, unsigned seed)
        : stream_(stream),
          a_(random_matrix(M * K, 2 * seed), stream),
          b_(random_matrix(K * N, 2 * seed + 1), stream),
          c_(std::vector<bf16>(M * N), stream),
          out_(std::vector<float>(M * N), stream) {}

    void launch() const {
        const tkc_tensor a = matrix(a_.data(), TKC_BF16, M, K);
        const tkc_tensor b = matrix(b_.data(), TKC_BF16, K, N);
        const tkc_tensor c = matrix(c_.data(), TKC_BF16, M, N);
        const tkc_tensor out = matrix(out_.data(), TKC_F32, M, N);
        if (linear_matmul(stream_, &a, &b, &c)) throw std::runtime_error(linear_error());
        if (rows_softmax(stream_, &c, &out)) throw std::runtime_error(rows_error());
    }

    void check() const {
        const auto a = a_.read(), b = b_.read(), c = c_.read();
        const auto out = out_.read();
        for (int m = 0; m < M; m++) {
            double row[N] = {}, sum = 0;
            for (int k = 0; k < K; k++)
                for (int n = 0; n < N; n++)
                    row[n] += to_float(a[m * K + k]) * to_float(b[k * N + n]);
            for (double value : row) sum += std::exp(value);
            for (int n = 0; n < N; n++) {
                const double share = std::exp(row[n]) / sum;
                if (to_float(c[m * N + n]) != row[n]) throw std::runtime_error("matmul is wrong");
                if (!(std::abs(out[m * N + n] - share) <= 1e-4 * share + 1e-30))
                    throw std::runtime_error("softmax is wrong");
            }
        }
    }

  private:
    void *stream_;
    gpu::Buffer<bf16> a_, b_, c_;
    gpu::Buffer<float> out_;
};

void run_in_a_graph(void *context) {
    gpu::call("cuCtxSetCurrent", context);
    void *stream = gpu::new_stream();
    const Layer layer(stream, 0);
    void *graph = gpu::capture(stream, [&] { layer.launch(); });
    gpu::call("cuGraphLaunch", gpu::create("cuGraphInstantiateWithFlags", graph, 0ull), stream);
    layer.check();
}

void run_in_a_thread(void *context, unsigned seed) {
    gpu::call("cuCtxSetCurrent", context);
    const Layer layer(gpu::new_stream(), seed);
    for (int repeat = 0; repeat < 100; repeat++) layer.launch();
    layer.check();
}

}  // namespace

int main() try {
    gpu::call("cuInit", 0u);
    void *contexts[] = {gpu::create("cuDevicePrimaryCtxRetain", 0),
                        gpu::create("cuCtxCreate_v2", 0u, 0)};

    run_in_a_graph(contexts[0]);
    std::puts("right in a captured graph");

    std::vector<std::future<void>> threads;
    for (unsigned i = 0; i < 8; i++)
        threads.push_back(std::async(std::launch::async, run_in_a_thread, contexts[i % 2], i + 1));
    for (auto &thread : threads) thread.get();
    std::puts("right from 8 threads in 2 contexts");
    return 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
