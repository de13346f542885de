/* A stand-in for the CUDA driver, which records what it is asked and runs nothing.
 *
 * It keeps the rules that a caller can get wrong: most calls need a current context, a function
 * belongs to one context and dies with its module, more than 48 KiB of shared memory must be asked
 * for, and a tensor map has limits. A tensor map that it encodes holds its own description.
 */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, INVALID_CONTEXT = 201, INVALID_HANDLE = 400, IS_DESTROYED = 709 };

/* Tests set and read this. */
struct {
    int sm, shared_bytes, version, was_reset, init_result, load_result, launch_result;
    int inits, loads, unloads, launches, encodings, overlaps;
    const char *image;
} state = {.sm = 90, .shared_bytes = 227 * 1024, .version = 12090};

/* A context's handle and id are the same small number. So is the handle of its one stream. */
static __thread uintptr_t current, below;

typedef struct { uintptr_t context; } Module;
typedef struct { Module *module; const char *symbol; unsigned shared_bytes; } Function;

/* Called for each launch, with the seven numbers that configure it. */
void (*on_launch)(const char *symbol, const unsigned *numbers, void *stream, void **arguments);

#define COUNT(name) __atomic_add_fetch(&state.name, 1, __ATOMIC_RELAXED)

int cuInit(unsigned flags) { return COUNT(inits), state.init_result; }
int cuDriverGetVersion(int *version) { return *version = state.version, 0; }
int cuGetErrorName(int result, const char **name) { return *name = "CUDA_ERROR_STAGED", 0; }
int cuGetErrorString(int result, const char **text) { return *text = "it went wrong", 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char *name, int size, int device) {
    return snprintf(name, size, "Fake GPU"), 0;
}
int cuDevicePrimaryCtxRetain(uintptr_t *context, int device) {
    return state.was_reset = 0, *context = 1, 0;
}
int cuCtxGetDevice(int *device) { return *device = 0, current ? 0 : INVALID_CONTEXT; }
int cuCtxGetCurrent(uintptr_t *context) { return *context = current, 0; }
int cuCtxSetCurrent(uintptr_t context) { return current = context, 0; }
int cuCtxPushCurrent_v2(uintptr_t context) { return below = current, current = context, 0; }
int cuCtxPopCurrent_v2(uintptr_t *context) { return *context = current, current = below, 0; }

int cuCtxGetId(uintptr_t context, unsigned long long *id) {
    if (!(*id = context ? context : current)) return INVALID_VALUE; /* any failure is allowed */
    return *id == 1 && state.was_reset ? IS_DESTROYED : 0;
}

int cuStreamGetCtx(uintptr_t stream, uintptr_t *context) {
    if (stream > 100) return INVALID_HANDLE;
    return (*context = stream ? stream : current) ? 0 : INVALID_CONTEXT;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case 16: return *value = 132, 0;
    case 75: return *value = state.sm / 10, 0;
    case 76: return *value = state.sm % 10, 0;
    case 97: return *value = state.shared_bytes, 0;
    }
    return INVALID_VALUE;
}

int cuModuleLoadData(Module **module, const char *image) {
    if (!current) return INVALID_CONTEXT;
    if (state.load_result) return state.load_result;
    *module = malloc(sizeof **module);
    (*module)->context = current;
    __atomic_store_n(&state.image, image, __ATOMIC_RELAXED);
    return COUNT(loads), 0;
}

int cuModuleUnload(Module *module) {
    if (module->context != current) return INVALID_HANDLE;
    return module->context = 0, COUNT(unloads), 0;
}

int cuModuleGetFunction(Function **function, Module *module, const char *symbol) {
    *function = malloc(sizeof **function);
    **function = (Function){module, symbol, 48 * 1024};
    return 0;
}

int cuFuncSetAttribute(Function *function, int attribute, int value) {
    if (attribute != 8 || value > state.shared_bytes) return INVALID_VALUE;
    return function->shared_bytes = value, 0;
}

int cuTensorMapEncodeTiled(uint64_t *map, int type, unsigned rank, uintptr_t base,
                           const uint64_t *dims, const uint64_t *strides, const uint32_t *box,
                           const uint32_t *steps, int interleave, int swizzle, int promotion,
                           int fill) {
    if ((uintptr_t)map % 64 || base % 16 || interleave || fill || promotion != 2)
        return INVALID_VALUE;
    for (unsigned i = 0; i < rank; i++)
        if (dims[i] - 1 >= 1ull << 32 || (i && (strides[i - 1] % 16 || strides[i - 1] >> 40)))
            return INVALID_VALUE;
    memset(map, 0, 128);
    *map++ = type | swizzle << 8;
    *map++ = base;
    for (unsigned i = 0; i < rank; i++) *map++ = dims[i];
    for (unsigned i = 1; i < rank; i++) *map++ = strides[i - 1];
    for (unsigned i = 0; i < rank; i++) *map++ = box[i] * steps[i];
    return COUNT(encodings), 0;
}

int cuLaunchKernel(Function *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                   unsigned by, unsigned bz, unsigned shared_bytes, void *stream, void **arguments,
                   void **extra) {
    const unsigned numbers[] = {gx, gy, gz, bx, by, bz, shared_bytes};
    if (!current || function->module->context != current) return INVALID_HANDLE;
    if (stream && (uintptr_t)stream != current) return INVALID_HANDLE;
    if (shared_bytes > function->shared_bytes || extra) return INVALID_VALUE;
    if (on_launch) on_launch(function->symbol, numbers, stream, arguments);
    return COUNT(launches), state.launch_result;
}

typedef struct { int id, padding, value, rest[15]; } Attribute;
typedef struct { unsigned n[7]; void *stream; Attribute *attributes; unsigned count; } Config;

int cuLaunchKernelEx(const Config *config, Function *function, void **arguments, void **extra) {
    const unsigned *n = config->n;
    for (unsigned i = 0; i < config->count; i++) {
        if (config->attributes[i].id != 6 || config->attributes[i].value != 1) return INVALID_VALUE;
        COUNT(overlaps);
    }
    return cuLaunchKernel(function, n[0], n[1], n[2], n[3], n[4], n[5], n[6], config->stream,
                          arguments, extra);
}
