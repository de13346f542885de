// Just enough of the CUDA driver for this example, so that it builds with no CUDA toolkit.
// Your program probably has its memory and streams from the CUDA runtime, which works as well.

#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>
#include <vector>

namespace gpu {

// Call a function of the driver. Each argument must have the type of its parameter.
template <typename... Arguments>
void call(const char *name, Arguments... arguments) {
    static void *const driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = driver ? dlsym(driver, name) : nullptr;
    if (!function) throw std::runtime_error("the NVIDIA driver is missing, or too old");
    if (int status = reinterpret_cast<int (*)(Arguments...)>(function)(arguments...))
        throw std::runtime_error(name + (" failed with error " + std::to_string(status)));
}

// Call a function whose first parameter receives a new handle.
template <typename... Arguments>
void *create(const char *name, Arguments... arguments) {
    void *handle;
    call(name, &handle, arguments...);
    return handle;
}

inline void *new_stream() { return create("cuStreamCreate", 1u /* non-blocking */); }

// The graph of what `work` launches on `stream`.
template <typename Work>
void *capture(void *stream, Work work) {
    void *graph;
    call("cuStreamBeginCapture_v2", stream, 0 /* global mode */);
    work();
    call("cuStreamEndCapture", stream, &graph);
    return graph;
}

// A copy of a vector in GPU memory.
template <typename T>
class Buffer {
  public:
    Buffer(const std::vector<T> &values, void *stream)
        : size_(values.size()), stream_(stream), data_(create("cuMemAlloc_v2", bytes())) {
        copy(data_, values.data());
    }
    Buffer(const Buffer &) = delete;
    ~Buffer() try { call("cuMemFree_v2", data_); } catch (...) { return; }

    void *data() const { return data_; }

    std::vector<T> read() const {
        std::vector<T> values(size_);
        copy(values.data(), data_);
        return values;
    }

  private:
    size_t bytes() const { return size_ * sizeof(T); }

    void copy(void *to, const void *from) const {
        call("cuMemcpyAsync", to, from, bytes(), stream_);
        call("cuStreamSynchronize", stream_);
    }

    size_t size_;
    void *stream_, *data_;
};

}  // namespace gpu
