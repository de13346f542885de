/* ---- OpenCL ----
 * Handles are `void *`, and the numbers are those of Khronos's CL/cl.h and CL/cl_ext.h.
 *
 * A stream is a queue, which gives the context and the device. NULL stands for the thread's queue,
 * or else for one of our own on a device that shares the host's memory, and the call then waits.
 */

#ifndef TKC_OPENCL_LIBRARY
#define TKC_OPENCL_LIBRARY "libOpenCL.so.1"
#endif

enum {
    TKC_CL_DEVICE_TYPE = 0x1000,
    TKC_CL_DEVICE_TYPE_CPU = 1 << 1,
    TKC_CL_DEVICE_TYPE_GPU = 1 << 2,
    TKC_CL_DEVICE_MAX_COMPUTE_UNITS = 0x1002,
    TKC_CL_DEVICE_LOCAL_MEM_SIZE = 0x1023,
    TKC_CL_DEVICE_NAME = 0x102B,
    TKC_CL_DRIVER_VERSION = 0x102D,
    TKC_CL_DEVICE_SVM_CAPABILITIES = 0x1053,
    TKC_CL_DEVICE_SVM_FINE_GRAIN_SYSTEM = 1 << 2,
    TKC_CL_DEVICE_IL_VERSION = 0x105B,
    TKC_CL_DEVICE_SUB_GROUP_SIZES_INTEL = 0x4108,
    TKC_CL_DEVICE_NUM_EUS_PER_SUB_SLICE_INTEL = 0x4254,
    TKC_CL_QUEUE_CONTEXT = 0x1090,
    TKC_CL_QUEUE_DEVICE = 0x1091,
    TKC_CL_QUEUE_PROPERTIES = 0x1093,
    TKC_CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE = 1 << 0,
    TKC_CL_MEM_COPY_HOST_PTR = 1 << 5,
    TKC_CL_PROGRAM_BUILD_LOG = 0x1183,
    TKC_CL_KERNEL_NUM_ARGS = 0x1191,
    TKC_CL_KERNEL_WORK_GROUP_SIZE = 0x11B0,
    TKC_CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL = 0x4200,
    TKC_CL_KERNEL_EXEC_INFO_INDIRECT_SHARED_ACCESS_INTEL = 0x4202
};
enum { TKC_SUB_GROUP_SIZE = 32, TKC_MOST_HANDLES = 32, TKC_SIGNALS = 32 };
enum { TKC_SPIRV_HEADER_WORDS = 5, TKC_SPIRV_ENTRY_POINT = 15, TKC_SPIRV_EXECUTION_MODE = 16 };

#define TKC_QUERY uint32_t, size_t, void *, size_t * /* what, the room, the answer, its size */
#define TKC_EVENTS uint32_t, void *const *, void **
#define TKC_OPENCL_FUNCTIONS(X) \
    X(int, clGetPlatformIDs, (uint32_t, void **, uint32_t *)) \
    X(int, clGetDeviceIDs, (void *, uint64_t, uint32_t, void **, uint32_t *)) \
    X(int, clGetDeviceInfo, (void *, TKC_QUERY)) \
    X(void *, clCreateContext, (const void *, uint32_t, void *const *, void *, void *, int *)) \
    X(int, clRetainContext, (void *)) \
    X(int, clReleaseContext, (void *)) \
    X(void *, clCreateCommandQueueWithProperties, (void *, void *, const void *, int *)) \
    X(int, clGetCommandQueueInfo, (void *, TKC_QUERY)) \
    X(void *, clCreateProgramWithIL, (void *, const void *, size_t, int *)) \
    X(int, clBuildProgram, (void *, uint32_t, void *const *, const char *, void *, void *)) \
    X(int, clGetProgramBuildInfo, (void *, void *, TKC_QUERY)) \
    X(int, clReleaseProgram, (void *)) \
    X(void *, clCreateKernel, (void *, const char *, int *)) \
    X(int, clGetKernelInfo, (void *, TKC_QUERY)) \
    X(int, clGetKernelWorkGroupInfo, (void *, void *, TKC_QUERY)) \
    X(int, clReleaseKernel, (void *)) \
    X(int, clSetKernelArg, (void *, uint32_t, size_t, const void *)) \
    X(int, clSetKernelArgSVMPointer, (void *, uint32_t, const void *)) \
    X(int, clSetKernelExecInfo, (void *, uint32_t, size_t, const void *)) \
    X(int, clEnqueueNDRangeKernel, (void *, void *, uint32_t, const size_t *, const size_t *, \
                                    const size_t *, TKC_EVENTS)) \
    X(void *, clCreateBuffer, (void *, uint64_t, size_t, void *, int *)) \
    X(int, clEnqueueReadBuffer, (void *, void *, uint32_t, size_t, size_t, void *, TKC_EVENTS)) \
    X(int, clReleaseMemObject, (void *)) \
    X(int, clFinish, (void *))

static struct { TKC_OPENCL_FUNCTIONS(TKC_DECLARE) } tkc_cl;

typedef struct {
    void *queue, *context, *device;
} tkc_cl_place;

/* A kernel object holds its arguments until it is enqueued, so launches of one take turns. */
typedef struct {
    void *kernel;
    pthread_mutex_t lock;
    bool asserts; /* it takes one more argument: a word that it sets if an `assert` fails */
} tkc_cl_function;

static void *tkc_cl_host_device;       /* the best that shares the host's memory, or NULL */
static void *tkc_cl_own_queue;         /* atomic; on that device */
static __thread tkc_cl_place tkc_cl_named, tkc_cl_here; /* the thread's, and the present call's */

static int tkc_cl_status(const char *function, int result) {
    if (result == 0) return TKC_SUCCESS;
    return TKC_FAIL(TKC_DEVICE_ERROR, "`%s` failed with error %d", function, result);
}

#define TKC_CL(function, ...) tkc_cl_status(#function, tkc_cl.function(__VA_ARGS__))
/* For a function that makes an object. It needs an `int result`. */
#define TKC_CL_MAKE(made, function, ...) \
    (made = tkc_cl.function(__VA_ARGS__, &result), tkc_cl_status(#function, result))

/* It is 0 if the driver does not know the query. */
static uint64_t tkc_cl_number(void *device, uint32_t what) {
    uint64_t number = 0;
    tkc_cl.clGetDeviceInfo(device, what, sizeof number, &number, NULL);
    return number;
}

static int tkc_cl_check_device(void *device) {
    char name[256] = "", languages[1024] = "";
    size_t sizes[16] = {0};
    bool has_sub_groups = false;
    tkc_cl.clGetDeviceInfo(device, TKC_CL_DEVICE_NAME, sizeof name, name, NULL);
    tkc_cl.clGetDeviceInfo(device, TKC_CL_DEVICE_IL_VERSION, sizeof languages, languages, NULL);
    tkc_cl.clGetDeviceInfo(device, TKC_CL_DEVICE_SUB_GROUP_SIZES_INTEL, sizeof sizes, sizes, NULL);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        has_sub_groups |= sizes[i] == TKC_SUB_GROUP_SIZE;
    if (!strstr(languages, "SPIR-V"))
        return TKC_FAIL(TKC_DEVICE_ERROR, "the %s takes no SPIR-V", name);
    if (!has_sub_groups)
        return TKC_FAIL(TKC_DEVICE_ERROR, "the %s has no sub-groups of %d", name,
                        TKC_SUB_GROUP_SIZE);
    if (!tkc_cl_number(device, TKC_CL_DEVICE_SVM_CAPABILITIES))
        return TKC_FAIL(TKC_DEVICE_ERROR, "the %s has no shared virtual memory", name);
    return TKC_SUCCESS;
}

/* Whether one of them will do. */
static bool tkc_cl_search_devices(void *platform, uint64_t type) {
    void *devices[TKC_MOST_HANDLES];
    uint32_t count = 0;
    bool found = false;
    if (tkc_cl.clGetDeviceIDs(platform, type, TKC_MOST_HANDLES, devices, &count)) return false;
    for (uint32_t i = 0; i < count && i < TKC_MOST_HANDLES; i++) {
        if (tkc_cl_check_device(devices[i])) continue;
        const uint64_t sharing = tkc_cl_number(devices[i], TKC_CL_DEVICE_SVM_CAPABILITIES);
        if (!tkc_cl_host_device && sharing & TKC_CL_DEVICE_SVM_FINE_GRAIN_SYSTEM)
            tkc_cl_host_device = devices[i];
        found = true;
    }
    return found;
}

static int tkc_opencl_start(void) {
    const uint64_t types[] = {TKC_CL_DEVICE_TYPE_GPU, TKC_CL_DEVICE_TYPE_CPU};
    const tkc_text last_failure = tkc_message;
    void *platforms[TKC_MOST_HANDLES], *library = dlopen(TKC_OPENCL_LIBRARY, RTLD_NOW);
    uint32_t count = 0;
    bool found = false;
    if (!library) return TKC_FAIL(TKC_DEVICE_ERROR, "OpenCL is missing: %s", dlerror());
#define TKC_OPENCL_FIND(result, name, parameters) TKC_FIND(tkc_cl, name, "OpenCL 2.1")
    TKC_OPENCL_FUNCTIONS(TKC_OPENCL_FIND)
    if (tkc_cl.clGetPlatformIDs(TKC_MOST_HANDLES, platforms, &count)) count = 0;
    TKC_SAY_ANEW("no driver has a device");
    for (size_t type = 0; type < sizeof types / sizeof *types; type++)
        for (uint32_t i = 0; i < count && i < TKC_MOST_HANDLES; i++)
            found |= tkc_cl_search_devices(platforms[i], types[type]);
    return found ? (tkc_message = last_failure, TKC_SUCCESS) : TKC_DEVICE_ERROR;
}

static int tkc_cl_locate(void *queue, tkc_cl_place *place) {
    tkc_cl_place found = {queue, NULL, NULL};
    uint64_t properties = 0;
    TKC_TRY(TKC_CL(clGetCommandQueueInfo, queue, TKC_CL_QUEUE_CONTEXT, sizeof found.context,
                   &found.context, NULL));
    TKC_TRY(TKC_CL(clGetCommandQueueInfo, queue, TKC_CL_QUEUE_DEVICE, sizeof found.device,
                   &found.device, NULL));
    TKC_TRY(TKC_CL(clGetCommandQueueInfo, queue, TKC_CL_QUEUE_PROPERTIES, sizeof properties,
                   &properties, NULL));
    if (properties & TKC_CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        return TKC_FAIL(TKC_LAUNCH_ERROR, "the queue must run its commands in order");
    return *place = found, TKC_SUCCESS;
}

static int tkc_opencl_use(void *queue) {
    if (queue) return tkc_cl_locate(queue, &tkc_cl_named);
    return memset(&tkc_cl_named, 0, sizeof tkc_cl_named), TKC_SUCCESS;
}

/* A pass of Intel's CPU runtime uses freed memory if a kernel has dozens of barriers. The runtime
 * reads LLVM's options as it makes a context, and exits at one that it does not know. */
static int tkc_cl_make_sound_context(void **context) {
    const char *const name = "CL_CONFIG_LLVM_OPTIONS";
    int (*set)(const char *, const char *, int) = NULL, (*unset)(const char *) = NULL;
    void *const device = tkc_cl_host_device;
    char version[256] = "";
    int result;
    TKC_TRY(tkc_find_function(dlopen(NULL, RTLD_NOW), "setenv", &set, "POSIX.1"));
    TKC_TRY(tkc_find_function(dlopen(NULL, RTLD_NOW), "unsetenv", &unset, "POSIX.1"));
    tkc_cl.clGetDeviceInfo(device, TKC_CL_DRIVER_VERSION, sizeof version, version, NULL);
    const bool is_ours = !getenv(name) && !strncmp(version, "2026.", strlen("2026."));
    if (is_ours) set(name, "-sycl-barrier-copy-instruction-threshold=0", 0);
    const int status = TKC_CL_MAKE(*context, clCreateContext, NULL, 1, &device, NULL, NULL);
    if (is_ours) unset(name);
    return status;
}

/* Intel's CPU runtime puts in LLVM's signal handlers, which swallow SIGUSR1 among others. So the
 * program's are put back. ISO C's headers do not declare `sigaction`, nor its structure. */
static int tkc_cl_make_context(void **context) {
    int (*exchange)(int, const void *, void *) = NULL;
    uint64_t actions[TKC_SIGNALS][32];
    TKC_TRY(tkc_find_function(dlopen(NULL, RTLD_NOW), "sigaction", &exchange, "POSIX.1"));
    for (int number = 1; number < TKC_SIGNALS; number++) exchange(number, NULL, actions[number]);
    const int status = tkc_cl_make_sound_context(context);
    for (int number = 1; number < TKC_SIGNALS; number++) exchange(number, actions[number], NULL);
    return status;
}

/* The caller holds the lock. It lasts until the process ends. */
static int tkc_cl_make_own_queue(void) {
    void *context, *queue;
    int result;
    if (tkc_cl_own_queue) return TKC_SUCCESS;
    if (!tkc_cl_host_device)
        return TKC_FAIL(TKC_DEVICE_ERROR, "no OpenCL device shares the host's memory, so the "
                        "thread must first name a queue");
    TKC_TRY(tkc_cl_make_context(&context));
    if (TKC_CL_MAKE(queue, clCreateCommandQueueWithProperties, context, tkc_cl_host_device, NULL))
        return tkc_cl.clReleaseContext(context), TKC_DEVICE_ERROR;
    __atomic_store_n(&tkc_cl_own_queue, queue, __ATOMIC_RELEASE);
    return TKC_SUCCESS;
}

static int tkc_cl_locate_default(tkc_cl_place *place) {
    if (tkc_cl_named.queue) return *place = tkc_cl_named, TKC_SUCCESS;
    if (!__atomic_load_n(&tkc_cl_own_queue, __ATOMIC_ACQUIRE)) {
        pthread_mutex_lock(&tkc_lock);
        const int status = tkc_cl_make_own_queue();
        pthread_mutex_unlock(&tkc_lock);
        TKC_TRY(status);
    }
    return tkc_cl_locate(tkc_cl_own_queue, place);
}

static int tkc_opencl_enter(void *stream, tkc_action *action, tkc_call *call) {
    tkc_cl_place *here = &tkc_cl_here;
    TKC_TRY(stream ? tkc_cl_locate(stream, here) : tkc_cl_locate_default(here));
    /* The size of an op's workspace is from a plan, which knows only the thread's device. */
    const void *planned = tkc_cl_named.queue ? tkc_cl_named.device : tkc_cl_host_device;
    if (call && call->run && here->device != planned)
        return TKC_REFUSE(call, "its plan is for another device; name this queue for the thread");

    /* If two places had one key, the driver would refuse the one's kernels in the other. */
    const uint64_t place = (uintptr_t)here->context * 0x9e3779b97f4a7c15u + (uintptr_t)here->device;
    const int status = action(tkc_key(TKC_OPENCL, place), call);
    if (stream || !call || call->is_plan) return status;
    const int result = tkc_cl.clFinish(here->queue); /* also after a failure */
    return status ? status : tkc_cl_status("clFinish", result);
}

static int tkc_opencl_describe(tkc_processor *processor) {
    void *device = tkc_cl_here.device;
    uint64_t units = tkc_cl_number(device, TKC_CL_DEVICE_MAX_COMPUTE_UNITS);
    TKC_TRY(tkc_cl_check_device(device));
    /* An Intel GPU calls each vector engine a compute unit, but a program takes an Xe-core. */
    if (tkc_cl_number(device, TKC_CL_DEVICE_TYPE) & TKC_CL_DEVICE_TYPE_GPU) {
        const uint64_t engines = tkc_cl_number(device, TKC_CL_DEVICE_NUM_EUS_PER_SUB_SLICE_INTEL);
        units /= (uint64_t)tkc_max(engines, 1);
    }
    strcpy(processor->arch, "spirv");
    processor->limits.num_sms = (int32_t)tkc_max(units, 1);
    processor->limits.shared_bytes =
        (int32_t)tkc_min(tkc_cl_number(device, TKC_CL_DEVICE_LOCAL_MEM_SIZE), INT32_MAX);
    return TKC_CL(clGetDeviceInfo, device, TKC_CL_DEVICE_NAME, sizeof processor->name,
                  processor->name, NULL);
}

/* While a module holds its context, no other can get the same address. */
static int tkc_opencl_load(tkc_module *module) {
    return TKC_CL(clRetainContext, module->handle = tkc_cl_here.context);
}

/* Copy a module without its other entry points, whose functions the driver then drops as unused.
 * It gives the bytes that are left. */
static size_t tkc_only_entry(const tkc_image *image, const char *symbol, uint32_t *words) {
    uint32_t *kept = words + TKC_SPIRV_HEADER_WORDS, function = 0;
    memcpy(words, image->words, image->size);
    for (size_t next = TKC_SPIRV_HEADER_WORDS, count; next < image->size / 4; next += count) {
        const uint32_t *instruction = &words[next], opcode = *instruction & 0xffff;
        count = (size_t)tkc_max(*instruction >> 16, 1);
        if (opcode == TKC_SPIRV_ENTRY_POINT) {
            if (strcmp((const char *)&instruction[3], symbol)) continue;
            function = instruction[2];
        }
        if (opcode == TKC_SPIRV_EXECUTION_MODE && instruction[1] != function) continue;
        memmove(kept, instruction, count * sizeof *kept);
        kept += count;
    }
    return (size_t)(kept - words) * sizeof *kept;
}

static int tkc_cl_refuse_build(void *program, const tkc_entry *entry, int result) {
    size_t size = 0;
    void *device = tkc_cl_here.device;
    tkc_cl.clGetProgramBuildInfo(program, device, TKC_CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = (char *)calloc(size + 1, 1);
    TKC_SAY_ANEW("the driver cannot build `%s`: error %d", entry->symbol, result);
    if (log && !tkc_cl.clGetProgramBuildInfo(program, device, TKC_CL_PROGRAM_BUILD_LOG, size, log,
                                             NULL))
        tkc_say("\n%s", log);
    return free(log), TKC_DEVICE_ERROR;
}

static int tkc_cl_build(const tkc_module *module, const tkc_entry *entry, void **kernel) {
    const char *options = "-cl-fp32-correctly-rounded-divide-sqrt"; /* for `div_rn` and `sqrt_rn` */
    void *program;
    int result;
    uint32_t *words = (uint32_t *)malloc(module->image->size);
    if (!words) return TKC_FAIL(TKC_DEVICE_ERROR, "the host is out of memory");
    const size_t size = tkc_only_entry(module->image, entry->symbol, words);
    int status = TKC_CL_MAKE(program, clCreateProgramWithIL, module->handle, words, size);
    free(words);
    TKC_TRY(status);
    result = tkc_cl.clBuildProgram(program, 1, &tkc_cl_here.device, options, NULL, NULL);
    status = result ? tkc_cl_refuse_build(program, entry, result)
                    : TKC_CL_MAKE(*kernel, clCreateKernel, program, entry->symbol);
    tkc_cl.clReleaseProgram(program); /* which its kernel holds */
    return status;
}

static int tkc_cl_set_up(tkc_cl_function *function, const tkc_entry *entry) {
    const uint32_t yes = 1;
    uint32_t count;
    size_t most;
    TKC_TRY(TKC_CL(clGetKernelWorkGroupInfo, function->kernel, tkc_cl_here.device,
                   TKC_CL_KERNEL_WORK_GROUP_SIZE, sizeof most, &most, NULL));
    const int threads = entry->block[0] * entry->block[1] * entry->block[2];
    if ((size_t)threads > most)
        return TKC_FAIL(TKC_DEVICE_ERROR, "`%s` has %d threads in a program, but the device allows "
                        "it %zu; compile it with fewer `num_warps`", entry->symbol, threads, most);
    TKC_TRY(TKC_CL(clGetKernelInfo, function->kernel, TKC_CL_KERNEL_NUM_ARGS, sizeof count, &count,
                   NULL));
    function->asserts = count > strlen(entry->arguments);
    /* A kernel may follow addresses that it loads. A driver with no USM refuses, and needs none. */
    for (uint32_t kind = TKC_CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL;
         kind <= TKC_CL_KERNEL_EXEC_INFO_INDIRECT_SHARED_ACCESS_INTEL; kind++)
        tkc_cl.clSetKernelExecInfo(function->kernel, kind, sizeof yes, &yes);
    pthread_mutex_init(&function->lock, NULL);
    return TKC_SUCCESS;
}

static int tkc_opencl_load_function(const tkc_module *module, const tkc_entry *entry, void **made) {
    tkc_cl_function *function = (tkc_cl_function *)calloc(1, sizeof *function);
    if (!function) return TKC_FAIL(TKC_DEVICE_ERROR, "the host is out of memory");
    int status = tkc_cl_build(module, entry, &function->kernel);
    if (!status) status = tkc_cl_set_up(function, entry);
    if (!status) return *made = function, TKC_SUCCESS;
    if (function->kernel) tkc_cl.clReleaseKernel(function->kernel);
    return free(function), status;
}

static int tkc_opencl_unload(const tkc_module *module) {
    for (int i = 0; i < TKC_MOST_FUNCTIONS; i++) {
        tkc_cl_function *function = (tkc_cl_function *)module->functions[i];
        if (!function) continue;
        tkc_cl.clReleaseKernel(function->kernel);
        pthread_mutex_destroy(&function->lock);
        free(function);
    }
    return TKC_CL(clReleaseContext, module->handle);
}

static int tkc_cl_enqueue(void *kernel, const tkc_entry *entry, const unsigned *grid,
                          void **arguments, void *failures) {
    size_t group[3], all[3];
    uint32_t i = 0;
    for (int axis = 0; axis < 3; axis++) {
        group[axis] = (size_t)entry->block[axis];
        all[axis] = group[axis] * grid[axis];
    }
    for (char kind; (kind = entry->arguments[i]); i++) {
        void *address;
        memcpy(&address, arguments[i], sizeof address);
        if (kind == 'p') TKC_TRY(TKC_CL(clSetKernelArgSVMPointer, kernel, i, address));
        else TKC_TRY(TKC_CL(clSetKernelArg, kernel, i, (size_t)(kind - '0'), arguments[i]));
    }
    if (failures) TKC_TRY(TKC_CL(clSetKernelArg, kernel, i, sizeof failures, &failures));
    return TKC_CL(clEnqueueNDRangeKernel, tkc_cl_here.queue, kernel, 3, NULL, all, group, 0, NULL,
                  NULL);
}

/* An `assert`'s word is read at once, since the launches that follow may rely on what failed. */
static int tkc_opencl_launch(const tkc_call *call, const tkc_entry *entry, void *loaded,
                             const unsigned *grid, void **arguments, bool follows) {
    tkc_cl_function *function = (tkc_cl_function *)loaded;
    void *failures = NULL;
    uint32_t has_failed = 0;
    int result;
    (void)follows;
    if (function->asserts)
        TKC_TRY(TKC_CL_MAKE(failures, clCreateBuffer, tkc_cl_here.context,
                            TKC_CL_MEM_COPY_HOST_PTR, sizeof has_failed, &has_failed));
    pthread_mutex_lock(&function->lock);
    int status = tkc_cl_enqueue(function->kernel, entry, grid, arguments, failures);
    pthread_mutex_unlock(&function->lock);
    if (!failures) return status;
    if (!status)
        status = TKC_CL(clEnqueueReadBuffer, tkc_cl_here.queue, failures, true, 0,
                        sizeof has_failed, &has_failed, 0, NULL, NULL);
    tkc_cl.clReleaseMemObject(failures);
    if (!has_failed) return status;
    return TKC_FAIL(TKC_DEVICE_ERROR, "an `assert` of `%s` failed, as printed above",
                    call->kernel->name);
}

static const tkc_driver tkc_opencl = {
    TKC_OPENCL, "OpenCL device", true, tkc_opencl_start, tkc_opencl_use, tkc_opencl_enter,
    tkc_opencl_describe, tkc_opencl_load, tkc_opencl_load_function, tkc_opencl_unload,
    tkc_opencl_launch,
};
