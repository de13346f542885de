/* ---- CUDA ----
 * Handles are `void *`, and the numbers are those of cuda.h. A context is known by its id and not
 * by its handle, since the driver gives the handle of a destroyed context to the next.
 */

#ifndef TKC_DRIVER_LIBRARY
#define TKC_DRIVER_LIBRARY "libcuda.so.1"
#endif

enum {
    TKC_MULTIPROCESSOR_COUNT = 16, /* CUdevice_attribute */
    TKC_COMPUTE_CAPABILITY_MAJOR = 75,
    TKC_COMPUTE_CAPABILITY_MINOR = 76,
    TKC_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    TKC_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,     /* CUfunction_attribute */
    TKC_PROGRAMMATIC_STREAM_SERIALIZATION = 6, /* CUlaunchAttributeID */
    TKC_INVALID_CONTEXT = 201,                 /* CUresult */
    TKC_DEFAULT_SHARED_BYTES = 48 * 1024,      /* a function must ask for more than this */
    TKC_CAPTURES_OVERLAP = 12030 /* an earlier driver cannot put such a launch in a graph */
};

typedef struct {
    int id, padding;
    int64_t value[8];
} tkc_launch_attribute; /* CUlaunchAttribute */

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
    tkc_launch_attribute *attributes;
    unsigned attribute_count;
} tkc_launch_config; /* CUlaunchConfig */

#define TKC_CUDA_FUNCTIONS(X) \
    X(int, cuInit, (unsigned)) \
    X(int, cuDriverGetVersion, (int *)) \
    X(int, cuGetErrorName, (int, const char **)) \
    X(int, cuGetErrorString, (int, const char **)) \
    X(int, cuDeviceGet, (int *, int)) \
    X(int, cuDeviceGetName, (char *, int, int)) \
    X(int, cuDeviceGetAttribute, (int *, int, int)) \
    X(int, cuDevicePrimaryCtxRetain, (void **, int)) \
    X(int, cuCtxGetCurrent, (void **)) \
    X(int, cuCtxGetId, (void *, unsigned long long *)) \
    X(int, cuCtxGetDevice, (int *)) \
    X(int, cuCtxPushCurrent_v2, (void *)) \
    X(int, cuCtxPopCurrent_v2, (void **)) \
    X(int, cuStreamGetCtx, (void *, void **)) \
    X(int, cuModuleLoadData, (void **, const void *)) \
    X(int, cuModuleUnload, (void *)) \
    X(int, cuModuleGetFunction, (void **, void *, const char *)) \
    X(int, cuFuncSetAttribute, (void *, int, int)) \
    X(int, cuTensorMapEncodeTiled, (void *, int, uint32_t, void *, const uint64_t *, \
                                    const uint64_t *, const uint32_t *, const uint32_t *, int, \
                                    int, int, int)) \
    X(int, cuLaunchKernel, (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
                            unsigned, void *, void **, void **)) \
    X(int, cuLaunchKernelEx, (const tkc_launch_config *, void *, void **, void **))

static struct { TKC_CUDA_FUNCTIONS(TKC_DECLARE) } tkc_cu;

static int tkc_cuda_status(const char *function, int result) {
    const char *name = NULL, *text = NULL;
    if (result == 0) return TKC_SUCCESS;
    tkc_cu.cuGetErrorName(result, &name);
    tkc_cu.cuGetErrorString(result, &text);
    if (name && text)
        return TKC_FAIL(TKC_DEVICE_ERROR, "`%s` failed with %s: %s", function, name, text);
    return TKC_FAIL(TKC_DEVICE_ERROR, "`%s` failed with error %d", function, result);
}

#define TKC_CU(function, ...) tkc_cuda_status(#function, tkc_cu.function(__VA_ARGS__))

static int tkc_cuda_start(void) {
    void *library = dlopen(TKC_DRIVER_LIBRARY, RTLD_NOW);
    if (!library) return TKC_FAIL(TKC_DEVICE_ERROR, "the NVIDIA driver is missing: %s", dlerror());
#define TKC_CUDA_FIND(result, name, parameters) TKC_FIND(tkc_cu, name, "CUDA 12")
    TKC_CUDA_FUNCTIONS(TKC_CUDA_FIND)
    return TKC_CU(cuInit, 0);
}

/* The primary context of the first GPU, where the CUDA runtime starts a new thread. */
static int tkc_cuda_default_context(void **context, unsigned long long *id) {
    static void *retained; /* atomic; a race retains it twice, which is harmless */
    int device;
    *context = __atomic_load_n(&retained, __ATOMIC_ACQUIRE);
    /* After `cudaDeviceReset` it has no id until it is retained again. */
    if (*context && tkc_cu.cuCtxGetId(*context, id) == 0) return TKC_SUCCESS;
    TKC_TRY(TKC_CU(cuDeviceGet, &device, 0));
    TKC_TRY(TKC_CU(cuDevicePrimaryCtxRetain, context, device));
    __atomic_store_n(&retained, *context, __ATOMIC_RELEASE);
    return TKC_CU(cuCtxGetId, *context, id);
}

/* For a thread that has no context. The default streams then have none either. */
static int tkc_cuda_context_of(void *stream, void **context, unsigned long long *id) {
    const int result = stream ? tkc_cu.cuStreamGetCtx(stream, context) : TKC_INVALID_CONTEXT;
    if (result == TKC_INVALID_CONTEXT) return tkc_cuda_default_context(context, id);
    TKC_TRY(tkc_cuda_status("cuStreamGetCtx", result));
    return TKC_CU(cuCtxGetId, *context, id);
}

/* Act in the thread's context. A thread with none borrows the stream's, or the default one. */
static int tkc_cuda_enter(void *stream, tkc_action *action, tkc_call *call) {
    unsigned long long id;
    void *context;
    const int result = tkc_cu.cuCtxGetId(NULL, &id);
    if (result == 0) return action(tkc_key(TKC_CUDA, id), call);
    /* Which failure means that there is no context is not documented. */
    TKC_TRY(TKC_CU(cuCtxGetCurrent, &context));
    if (context) return tkc_cuda_status("cuCtxGetId", result);

    TKC_TRY(tkc_cuda_context_of(stream, &context, &id));
    TKC_TRY(TKC_CU(cuCtxPushCurrent_v2, context));
    const int status = action(tkc_key(TKC_CUDA, id), call);
    tkc_cu.cuCtxPopCurrent_v2(&context);
    return status;
}

static int tkc_cuda_describe(tkc_processor *gpu) {
    int device, major, minor;
    TKC_TRY(TKC_CU(cuDriverGetVersion, &gpu->driver_version));
    TKC_TRY(TKC_CU(cuCtxGetDevice, &device));
    TKC_TRY(TKC_CU(cuDeviceGetAttribute, &major, TKC_COMPUTE_CAPABILITY_MAJOR, device));
    TKC_TRY(TKC_CU(cuDeviceGetAttribute, &minor, TKC_COMPUTE_CAPABILITY_MINOR, device));
    TKC_TRY(TKC_CU(cuDeviceGetAttribute, &gpu->limits.num_sms, TKC_MULTIPROCESSOR_COUNT, device));
    TKC_TRY(TKC_CU(cuDeviceGetAttribute, &gpu->limits.shared_bytes,
                   TKC_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device));
    gpu->limits.sm = 10 * major + minor;
    return TKC_CU(cuDeviceGetName, gpu->name, (int)sizeof gpu->name, device);
}

static int tkc_cuda_load(tkc_module *module) {
    return TKC_CU(cuModuleLoadData, &module->handle, module->image->words);
}

static int tkc_cuda_load_function(const tkc_module *module, const tkc_entry *entry,
                                  void **function) {
    TKC_TRY(TKC_CU(cuModuleGetFunction, function, module->handle, entry->symbol));
    if (entry->shared_bytes <= TKC_DEFAULT_SHARED_BYTES) return TKC_SUCCESS;
    return TKC_CU(cuFuncSetAttribute, *function, TKC_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                  entry->shared_bytes);
}

static int tkc_cuda_unload(const tkc_module *module) {
    return TKC_CU(cuModuleUnload, module->handle);
}

static inline int tkc_cuda_launch(const tkc_call *call, const tkc_entry *entry, void *function,
                                  const unsigned *grid, void **arguments, bool follows) {
    const unsigned x = (unsigned)entry->block[0], y = (unsigned)entry->block[1],
                   z = (unsigned)entry->block[2], shared_bytes = (unsigned)entry->shared_bytes;
    if (!follows || !entry->overlaps || call->module->driver_version < TKC_CAPTURES_OVERLAP)
        return TKC_CU(cuLaunchKernel, function, grid[0], grid[1], grid[2], x, y, z, shared_bytes,
                      call->stream, arguments, NULL);
    tkc_launch_attribute overlap = {TKC_PROGRAMMATIC_STREAM_SERIALIZATION, 0, {1}};
    const tkc_launch_config config = {
        {grid[0], grid[1], grid[2]}, {x, y, z}, shared_bytes, call->stream, &overlap, 1,
    };
    return TKC_CU(cuLaunchKernelEx, &config, function, arguments, NULL);
}

static const tkc_driver tkc_cuda = {
    TKC_CUDA, "GPU", false, tkc_cuda_start, NULL, tkc_cuda_enter, tkc_cuda_describe,
    tkc_cuda_load, tkc_cuda_load_function, tkc_cuda_unload, tkc_cuda_launch,
};
