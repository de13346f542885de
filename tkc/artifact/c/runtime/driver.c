/* ---- The driver ----
 * It is opened at first use, so a program links and starts without it. Handles are `void *`, and
 * the numbers are those of cuda.h.
 */

#ifndef TKC_DRIVER_LIBRARY
#define TKC_DRIVER_LIBRARY "libcuda.so.1"
#endif

enum {
    TKC_MULTIPROCESSOR_COUNT = 16, /* CUdevice_attribute */
    TKC_COMPUTE_CAPABILITY_MAJOR = 75,
    TKC_COMPUTE_CAPABILITY_MINOR = 76,
    TKC_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    TKC_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8, /* CUfunction_attribute */
    TKC_INVALID_CONTEXT = 201,             /* CUresult */
    TKC_DEFAULT_SHARED_BYTES = 48 * 1024   /* a function must ask for more than this */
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

#define TKC_DRIVER_FUNCTIONS(X) \
    X(cuInit, (unsigned)) \
    X(cuDriverGetVersion, (int *)) \
    X(cuGetErrorName, (int, const char **)) \
    X(cuGetErrorString, (int, const char **)) \
    X(cuDeviceGet, (int *, int)) \
    X(cuDeviceGetName, (char *, int, int)) \
    X(cuDeviceGetAttribute, (int *, int, int)) \
    X(cuDevicePrimaryCtxRetain, (void **, int)) \
    X(cuCtxGetCurrent, (void **)) \
    X(cuCtxGetId, (void *, unsigned long long *)) \
    X(cuCtxGetDevice, (int *)) \
    X(cuCtxPushCurrent_v2, (void *)) \
    X(cuCtxPopCurrent_v2, (void **)) \
    X(cuStreamGetCtx, (void *, void **)) \
    X(cuModuleLoadData, (void **, const void *)) \
    X(cuModuleUnload, (void *)) \
    X(cuModuleGetFunction, (void **, void *, const char *)) \
    X(cuFuncSetAttribute, (void *, int, int)) \
    X(cuTensorMapEncodeTiled, (void *, int, uint32_t, void *, const uint64_t *, const uint64_t *, \
                               const uint32_t *, const uint32_t *, int, int, int, int)) \
    X(cuLaunchKernel, (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
                       unsigned, void *, void **, void **)) \
    X(cuLaunchKernelEx, (const tkc_launch_config *, void *, void **, void **))

#define TKC_DECLARE(name, parameters) int (*name) parameters;
static struct {
    TKC_DRIVER_FUNCTIONS(TKC_DECLARE)
    bool started; /* atomic; the functions are set before it is */
} tkc_driver;

/* Held to start the driver, to load and to unload. A launch does not take it. */
static pthread_mutex_t tkc_lock = PTHREAD_MUTEX_INITIALIZER;

static int tkc_driver_status(const char *function, int result) {
    const char *name = NULL, *text = NULL;
    if (result == 0) return TKC_SUCCESS;
    tkc_driver.cuGetErrorName(result, &name);
    tkc_driver.cuGetErrorString(result, &text);
    if (name && text)
        return TKC_FAIL(TKC_DEVICE_ERROR, "`%s` failed with %s: %s", function, name, text);
    return TKC_FAIL(TKC_DEVICE_ERROR, "`%s` failed with error %d", function, result);
}

#define TKC_CALL(function, ...) tkc_driver_status(#function, tkc_driver.function(__VA_ARGS__))

static int tkc_find_function(void *library, const char *name, void *function) {
    void *found = dlsym(library, name);
    if (!found)
        return TKC_FAIL(TKC_DEVICE_ERROR, "the driver has no `%s`; it must be CUDA 12 or later",
                        name);
    memcpy(function, &found, sizeof found); /* ISO C has no cast from data to a function */
    return TKC_SUCCESS;
}

static int tkc_open_driver(void) {
    void *library = dlopen(TKC_DRIVER_LIBRARY, RTLD_NOW);
    if (!library) return TKC_FAIL(TKC_DEVICE_ERROR, "the NVIDIA driver is missing: %s", dlerror());
#define TKC_FIND(name, parameters) TKC_TRY(tkc_find_function(library, #name, &tkc_driver.name));
    TKC_DRIVER_FUNCTIONS(TKC_FIND)
    TKC_TRY(TKC_CALL(cuInit, 0));
    __atomic_store_n(&tkc_driver.started, true, __ATOMIC_RELEASE);
    return TKC_SUCCESS;
}

static bool tkc_driver_started(void) {
    return __atomic_load_n(&tkc_driver.started, __ATOMIC_ACQUIRE);
}

static int tkc_start_driver(void) {
    pthread_mutex_lock(&tkc_lock);
    const int status = tkc_driver_started() ? TKC_SUCCESS : tkc_open_driver();
    pthread_mutex_unlock(&tkc_lock);
    if (status == TKC_SUCCESS) return status;
    const tkc_text cause = tkc_message;
    return TKC_FAIL(status, "there is no usable GPU (%s)", cause.data);
}
