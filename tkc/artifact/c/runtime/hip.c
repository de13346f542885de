/* ---- HIP ----
 * Handles are `void *`, and the numbers are those of hip_runtime_api.h. A context is a GPU.
 */

enum { TKC_HIP_STREAM_LEGACY = 1, TKC_HIP_STREAM_PER_THREAD = 2 };

typedef struct {
    char name[256], unread0[40];
    uint64_t sharedMemPerBlock;
    char unread1[84];
    int multiProcessorCount;
    char unread2[768], gcnArchName[256], unread3[56];
} tkc_hip_properties; /* hipDeviceProp_tR0600, whose layout later versions keep */

#define TKC_HIP_FUNCTIONS(X) \
    X(int, hipInit, (unsigned)) \
    X(int, hipGetLastError, (void)) \
    X(const char *, hipGetErrorName, (int)) \
    X(const char *, hipGetErrorString, (int)) \
    X(int, hipGetDeviceCount, (int *)) \
    X(int, hipGetDevice, (int *)) \
    X(int, hipSetDevice, (int)) \
    X(int, hipGetStreamDeviceId, (void *)) \
    X(int, hipGetDevicePropertiesR0600, (tkc_hip_properties *, int)) \
    X(int, hipModuleLoadData, (void **, const void *)) \
    X(int, hipModuleUnload, (void *)) \
    X(int, hipModuleGetFunction, (void **, void *, const char *)) \
    X(int, hipModuleLaunchKernel, (void *, unsigned, unsigned, unsigned, unsigned, unsigned, \
                                   unsigned, unsigned, void *, void **, void **))

static struct { TKC_HIP_FUNCTIONS(TKC_DECLARE) } tkc_amd;
static int tkc_hip_gpu_count;

static int tkc_hip_status(const char *function, int result) {
    if (result == 0) return TKC_SUCCESS;
    tkc_amd.hipGetLastError(); /* or the program would take it for its own next call's */
    return TKC_FAIL(TKC_DEVICE_ERROR, "`%s` failed with %s: %s", function,
                    tkc_amd.hipGetErrorName(result), tkc_amd.hipGetErrorString(result));
}

#define TKC_AMD(function, ...) tkc_hip_status(#function, tkc_amd.function(__VA_ARGS__))

/* A second copy would not know the program's memory or streams, so one that is loaded goes first. */
static void *tkc_hip_open(void) {
#ifdef TKC_HIP_LIBRARY
    return dlopen(TKC_HIP_LIBRARY, RTLD_NOW);
#else
    const char *const names[] = {"libamdhip64.so.7", "libamdhip64.so.6",
                                 "/opt/rocm/lib/libamdhip64.so", "libamdhip64.so"};
    const size_t count = sizeof names / sizeof *names;
    void *library = NULL;
    for (size_t i = 0; i < count && !library; i++)
        library = dlopen(names[i], RTLD_NOW | RTLD_NOLOAD);
    for (size_t i = 0; i < count && !library; i++) library = dlopen(names[i], RTLD_NOW);
    return library;
#endif
}

static int tkc_hip_start(void) {
    void *library = tkc_hip_open();
    if (!library) return TKC_FAIL(TKC_DEVICE_ERROR, "ROCm is missing: %s", dlerror());
#define TKC_HIP_FIND(result, name, parameters) TKC_FIND(tkc_amd, name, "ROCm 6")
    TKC_HIP_FUNCTIONS(TKC_HIP_FIND)
    TKC_TRY(TKC_AMD(hipInit, 0));
    return TKC_AMD(hipGetDeviceCount, &tkc_hip_gpu_count);
}

/* Act on the stream's GPU. The default streams are those of the thread's. */
static int tkc_hip_enter(void *stream, tkc_action *action, tkc_call *call) {
    int outer;
    if (tkc_hip_gpu_count == 1) return action(tkc_key(TKC_HIP, 0), call);
    TKC_TRY(TKC_AMD(hipGetDevice, &outer));
    const bool is_default = (uintptr_t)stream <= TKC_HIP_STREAM_PER_THREAD;
    const int gpu = is_default ? outer : tkc_amd.hipGetStreamDeviceId(stream);
    if (gpu < 0) return TKC_FAIL(TKC_DEVICE_ERROR, "%p is not a stream of HIP", stream);
    if (gpu == outer) return action(tkc_key(TKC_HIP, (uint64_t)gpu), call);
    TKC_TRY(TKC_AMD(hipSetDevice, gpu));
    const int status = action(tkc_key(TKC_HIP, (uint64_t)gpu), call);
    tkc_amd.hipSetDevice(outer);
    return status;
}

static int tkc_hip_describe(tkc_processor *gpu) {
    tkc_hip_properties found;
    int ordinal;
    TKC_TRY(TKC_AMD(hipGetDevice, &ordinal));
    TKC_TRY(TKC_AMD(hipGetDevicePropertiesR0600, &found, ordinal));
    /* Features follow, as in "gfx942:sramecc+:xnack-". Our code runs with any. */
    const size_t length = strcspn(found.gcnArchName, ":");
    snprintf(gpu->arch, sizeof gpu->arch, "%.*s", (int)tkc_min(length, 31), found.gcnArchName);
    snprintf(gpu->name, sizeof gpu->name, "%.255s", *found.name ? found.name : "AMD GPU");
    gpu->limits.num_sms = found.multiProcessorCount;
    gpu->limits.shared_bytes = (int32_t)found.sharedMemPerBlock;
    return TKC_SUCCESS;
}

static int tkc_hip_load(tkc_module *module) {
    return TKC_AMD(hipModuleLoadData, &module->handle, module->image->words);
}

static int tkc_hip_load_function(const tkc_module *module, const tkc_entry *entry,
                                 void **function) {
    return TKC_AMD(hipModuleGetFunction, function, module->handle, entry->symbol);
}

static int tkc_hip_unload(const tkc_module *module) {
    return TKC_AMD(hipModuleUnload, module->handle);
}

static inline int tkc_hip_launch(const tkc_call *call, const tkc_entry *entry, void *function,
                                 const unsigned *grid, void **arguments, bool follows) {
    const unsigned dynamic_shared_bytes = 0; /* a code object declares its own */
    /* That is another name for NULL, which early versions lack. */
    void *stream = (uintptr_t)call->stream == TKC_HIP_STREAM_LEGACY ? NULL : call->stream;
    (void)follows;
    return TKC_AMD(hipModuleLaunchKernel, function, grid[0], grid[1], grid[2],
                   (unsigned)entry->block[0], (unsigned)entry->block[1], (unsigned)entry->block[2],
                   dynamic_shared_bytes, stream, arguments, NULL);
}

static const tkc_driver tkc_hip = {
    TKC_HIP, "AMD GPU", false, tkc_hip_start, NULL, tkc_hip_enter, tkc_hip_describe,
    tkc_hip_load, tkc_hip_load_function, tkc_hip_unload, tkc_hip_launch,
};
