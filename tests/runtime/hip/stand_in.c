/* A stand-in for HIP, whose GPU memory is host memory. A test runs each launch, in `on_launch`.
 *
 * It keeps the rules that a caller can get wrong. A module, an event and a stream each belong to
 * one GPU, and the default stream is that of the current one. A copy stays inside an allocation.
 * A failure is remembered until it is asked for. `hipStreamLegacy` is refused, where some real
 * versions crash.
 *
 * With HIP_HEADERS it takes its types from HIP's own header, which then checks every function.
 */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef HIP_HEADERS
#include <hip/hip_runtime_api.h>
#else
typedef int hipError_t, hipPointer_attribute, hipStreamCaptureStatus, hipStreamCaptureMode;
typedef void *hipStream_t, *hipEvent_t, *hipModule_t, *hipFunction_t, *hipDeviceptr_t;
typedef struct {
    char name[296];
    size_t sharedMemPerBlock;
    int before[21], multiProcessorCount, after[192];
    char gcnArchName[312];
} hipDeviceProp_tR0600;
enum {
    hipSuccess, hipErrorInvalidValue, hipErrorInvalidConfiguration = 9, hipErrorNoDevice = 100,
    hipErrorInvalidDevice, HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
};
#endif

enum { MOST = 64 };

/* Tests set and read this. */
struct {
    int gpu_count, capturing, launch_result, last_error, modules, events, launches;
    char archs[2][64], log[4096];
    struct { char *start; size_t size, gpu; } allocations[MOST];
} state = {.gpu_count = 1, .archs = {"gfx942:sramecc+:xnack-"}};

void (*on_launch)(int gpu, const char *image, const char *symbol, const unsigned *numbers,
                  hipStream_t stream, void **arguments);

typedef struct { int gpu; const char *image, *symbol; } Code;
typedef struct { int gpu, launches; } Event;

static __thread int current;
static __thread hipStreamCaptureMode capture_mode;

static hipError_t fail(int error) { return (hipError_t)(state.last_error = error); }

static void note(const char *what, hipStream_t stream) {
    const size_t used = strlen(state.log);
    snprintf(state.log + used, sizeof state.log - used, "%s %d,", what, (int)(uintptr_t)stream);
}

/* The streams from 700 to 709 are on the first GPU, and those from 710 to 719 on the second. */
int hipGetStreamDeviceId(hipStream_t stream) {
    const uintptr_t number = (uintptr_t)stream;
    return !number ? current : number >= 700 && number < 720 ? (int)(number - 700) / 10 : -1;
}

#define REQUIRE(condition) if (!(condition)) return fail(hipErrorInvalidValue)
#define ON_CURRENT(stream) REQUIRE(hipGetStreamDeviceId(stream) == current)

hipError_t hipInit(unsigned flags) { return state.gpu_count ? hipSuccess : fail(hipErrorNoDevice); }
hipError_t hipRuntimeGetVersion(int *version) { return *version = 60342134, hipSuccess; }
hipError_t hipGetDeviceCount(int *count) { return *count = state.gpu_count, hipSuccess; }
hipError_t hipGetDevice(int *gpu) { return *gpu = current, hipSuccess; }
const char *hipGetErrorName(hipError_t error) { return "hipErrorStaged"; }
const char *hipGetErrorString(hipError_t error) { return "it went wrong"; }

hipError_t hipGetLastError(void) {
    return (hipError_t)__atomic_exchange_n(&state.last_error, 0, __ATOMIC_RELAXED);
}

hipError_t hipSetDevice(int gpu) {
    return gpu < state.gpu_count ? current = gpu, hipSuccess : fail(hipErrorInvalidDevice);
}

hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_tR0600 *properties, int gpu) {
    memset(properties, 0x55, sizeof *properties);
    strcpy(properties->name, "Fake Instinct");
    strcpy(properties->gcnArchName, state.archs[gpu]);
    properties->sharedMemPerBlock = 64 * 1024;
    properties->multiProcessorCount = 3 + gpu;
    return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    Code *code = calloc(1, sizeof *code);
    *code = (Code){current, image, NULL};
    return state.modules++, *module = (hipModule_t)code, hipSuccess;
}

hipError_t hipModuleUnload(hipModule_t module) { return state.modules--, free(module), hipSuccess; }

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *symbol) {
    Code *code = malloc(sizeof *code);
    *code = *(Code *)module;
    code->symbol = strdup(symbol);
    REQUIRE(code->gpu == current);
    return *function = (hipFunction_t)code, hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z,
                                 unsigned block_x, unsigned block_y, unsigned block_z,
                                 unsigned shared_bytes, hipStream_t stream, void **arguments,
                                 void **extra) {
    const Code *code = (const Code *)function;
    const unsigned numbers[] = {x, y, z, block_x, block_y, block_z, shared_bytes};
    REQUIRE(!extra && hipGetStreamDeviceId(stream) == code->gpu);
    if ((uint64_t)x * block_x >> 32) return fail(hipErrorInvalidConfiguration);
    if (state.launch_result) return fail(state.launch_result);
    note("launch", stream);
    state.launches++;
    if (on_launch) on_launch(code->gpu, code->image, code->symbol, numbers, stream, arguments);
    return hipSuccess;
}

/* Its position, or -1. */
static int allocation_of(const void *address, size_t size) {
    for (int i = 0; i < MOST; i++) {
        const char *start = state.allocations[i].start, *first = address;
        if (start && start <= first && first + size <= start + state.allocations[i].size) return i;
    }
    return -1;
}

hipError_t hipMalloc(void **memory, size_t size) {
    int i = 0;
    while (state.allocations[i].start) i++;
    REQUIRE(size && !posix_memalign(memory, 256, size));
    state.allocations[i].start = *memory;
    state.allocations[i].size = size;
    state.allocations[i].gpu = current;
    return hipSuccess;
}

hipError_t hipFree(void *memory) {
    const int i = allocation_of(memory, 1);
    REQUIRE(i >= 0 && state.allocations[i].start == memory);
    return state.allocations[i].start = NULL, free(memory), hipSuccess;
}

hipError_t hipPointerGetAttribute(void *answer, hipPointer_attribute what, hipDeviceptr_t address) {
    const int i = allocation_of(address, 1);
    REQUIRE(i >= 0 && what == HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
    return *(int *)answer = (int)state.allocations[i].gpu, hipSuccess;
}

#if defined HIP_HEADERS && HIP_VERSION_MAJOR < 7
typedef void *Source;
#else
typedef const void *Source;
#endif

hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t to, Source from, size_t size, hipStream_t stream) {
    ON_CURRENT(stream);
    REQUIRE(allocation_of(to, size) >= 0);
    return memcpy(to, from, size), hipSuccess;
}

hipError_t hipMemcpyDtoHAsync(void *to, hipDeviceptr_t from, size_t size, hipStream_t stream) {
    ON_CURRENT(stream);
    REQUIRE(allocation_of(from, size) >= 0);
    return memcpy(to, from, size), hipSuccess;
}

/* It writes nothing, since it is asked to clear a whole GPU's cache. */
hipError_t hipMemsetD8Async(hipDeviceptr_t to, unsigned char byte, size_t size,
                            hipStream_t stream) {
    ON_CURRENT(stream);
    REQUIRE(allocation_of(to, size) >= 0);
    return note("fill", stream), hipSuccess;
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
    ON_CURRENT(stream);
    return note("await", stream), hipSuccess;
}

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus *status) {
    ON_CURRENT(stream);
    return *status = (hipStreamCaptureStatus)state.capturing, hipSuccess;
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode) {
    const hipStreamCaptureMode before = capture_mode;
    REQUIRE((unsigned)*mode <= 2);
    return capture_mode = *mode, *mode = before, hipSuccess;
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
    Event *made = malloc(sizeof *made);
    made->gpu = current;
    __atomic_add_fetch(&state.events, 1, __ATOMIC_RELAXED);
    return *event = (hipEvent_t)made, hipSuccess;
}

hipError_t hipEventDestroy(hipEvent_t event) {
    __atomic_sub_fetch(&state.events, 1, __ATOMIC_RELAXED);
    return free(event), hipSuccess;
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    REQUIRE(hipGetStreamDeviceId(stream) == ((Event *)event)->gpu);
    ((Event *)event)->launches = state.launches;
    return note("record", stream), hipSuccess;
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
    ON_CURRENT(stream);
    return note("follow", stream), hipSuccess;
}

hipError_t hipEventSynchronize(hipEvent_t event) { return hipSuccess; }

/* Each launch takes fifty milliseconds. */
hipError_t hipEventElapsedTime(float *milliseconds, hipEvent_t start, hipEvent_t end) {
    *milliseconds = 50.0f * (((Event *)end)->launches - ((Event *)start)->launches);
    return hipSuccess;
}
