/* Continue a prompt with the likeliest tokens, using nothing but CUDA's driver or OpenCL.
 *
 *     llama WEIGHTS TOKEN...
 *
 * `generate.py --export` writes the weights, and prints the prompt's tokens.
 */

#define _POSIX_C_SOURCE 200112L
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "model.h"

enum { TABLE, QKV, PROJECTION, GATE_UP, DOWN, HEAD, TURNS, KEYS, VALUES, TENSORS };
#define MODEL \
    &t[TABLE], &t[QKV], &t[PROJECTION], &t[GATE_UP], &t[DOWN], &t[HEAD], &t[TURNS], &t[KEYS], \
        &t[VALUES], eps

/* Call a function of CUDA's driver. `types` are those of its parameters. */
#define DRIVER(name, types, ...) \
    require(!((int (*) types)dlsym(driver, #name))(__VA_ARGS__), #name " failed")

static void *driver; /* NULL on OpenCL, which works on the host's memory */

static void require(int holds, const char *message) {
    if (holds) return;
    fprintf(stderr, "error: %s\n", message);
    exit(1);
}

static void check(int status) { require(status == 0, model_error()); }

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static void open_device(void) {
    int32_t chosen;
    void *context;
    check(model_driver(&chosen));
    if (chosen == TKC_OPENCL) return; /* which builds only the entries that are launched */
    require(chosen == TKC_CUDA, "this program allocates only through CUDA and OpenCL");
    check(model_load());
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    DRIVER(cuDevicePrimaryCtxRetain, (void **, int), &context, 0);
    DRIVER(cuCtxSetCurrent, (void *), context);
}

static void *memory(size_t size) {
    void *made;
    if (driver) DRIVER(cuMemAlloc_v2, (void **, size_t), &made, size);
    else require(!posix_memalign(&made, 256, size), "out of memory");
    return made;
}

static void copy(void *to, const void *from, size_t size) {
    if (driver) DRIVER(cuMemcpy, (void *, const void *, size_t), to, from, size);
    else memcpy(to, from, size);
}

/* Make a tensor of its type and shape dense, give it memory on the device, and return its bytes. */
static size_t allocate(tkc_tensor *tensor) {
    size_t size = 1;
    for (int axis = tensor->rank - 1; axis >= 0; size *= tensor->shape[axis--])
        tensor->strides[axis] = size;
    size *= tensor->dtype == TKC_BF16 ? 2 : 4;
    tensor->data = memory(size);
    return size;
}

static tkc_tensor read_tensor(FILE *file, int dtype) {
    static char piece[1 << 22];
    const char *damaged = "the weights are not as `generate.py --export` writes them";
    int64_t rank;
    require(fread(&rank, sizeof rank, 1, file) && (rank == 2 || rank == 3), damaged);
    tkc_tensor tensor = {NULL, dtype, rank, {0}, {0}};
    require(fread(tensor.shape, rank * sizeof(int64_t), 1, file), damaged);
    for (size_t done = 0, size = allocate(&tensor); done < size; done += sizeof piece) {
        size_t count = size - done < sizeof piece ? size - done : sizeof piece;
        require(fread(piece, count, 1, file), damaged);
        copy((char *)tensor.data + done, piece, count);
    }
    return tensor;
}

static int32_t likeliest(const tkc_tensor *logits) {
    int32_t count = logits->shape[1], best = 0;
    uint16_t *bf16 = malloc(count * sizeof *bf16);
    require(bf16 != NULL, "out of memory");
    copy(bf16, logits->data, count * sizeof *bf16);
    float top = 0;
    for (int32_t i = 0; i < count; i++) {
        union { uint32_t bits; float value; } logit = {(uint32_t)bf16[i] << 16};
        if (i == 0 || logit.value > top) best = i, top = logit.value;
    }
    free(bf16);
    return best;
}

int main(int argc, char **argv) {
    require(argc > 2, "usage: llama WEIGHTS TOKEN...");
    FILE *file = fopen(argv[1], "rb");
    float eps;
    require(file && fread(&eps, sizeof eps, 1, file), "cannot read the weights");

    double start = seconds();
    open_device();

    double reading = seconds();
    tkc_tensor t[TENSORS];
    for (int i = TABLE; i <= TURNS; i++) t[i] = read_tensor(file, i == TURNS ? TKC_F32 : TKC_BF16);
    reading = seconds() - reading;

    int64_t limit = t[TURNS].shape[0], head_size = 2 * t[TURNS].shape[2];
    int64_t key_heads = (t[QKV].shape[1] - t[PROJECTION].shape[2]) / (2 * head_size);
    tkc_tensor cache = {NULL, TKC_BF16, 5, {t[QKV].shape[0], 1, key_heads, limit, head_size}, {0}};
    tkc_tensor prompt = {NULL, TKC_I32, 2, {1, argc - 2}, {0}}, logits;
    tkc_tensor token = {NULL, TKC_I32, 1, {1}, {0}}, position = token;
    t[KEYS] = t[VALUES] = cache;
    allocate(&t[KEYS]), allocate(&t[VALUES]), allocate(&prompt), allocate(&token), allocate(&position);
    for (int i = 0; i < argc - 2; i++) {
        char *end;
        long number = strtol(argv[i + 2], &end, 10);
        require(end > argv[i + 2] && !*end && 0 <= number && number < t[TABLE].shape[0],
                "a token must be a number below the size of the vocabulary");
        copy((int32_t *)prompt.data + i, &(int32_t){number}, sizeof(int32_t));
    }

    tkc_op_plan first, later;
    check(model_prefill_plan(&first, &prompt, MODEL, &logits));
    check(model_decode_plan(&later, &token, &position, MODEL, &logits));
    size_t most = first.workspace_bytes > later.workspace_bytes ? first.workspace_bytes
                                                                : later.workspace_bytes;
    void *workspace = memory(most);
    allocate(&logits);

    check(model_prefill(NULL, &prompt, MODEL, &logits, workspace));
    int32_t next = likeliest(&logits);
    fprintf(stderr, "first token after %.3f s, and %.3f s of reading weights\n",
            seconds() - start - reading, reading);
    for (int32_t length = argc - 2; length < limit; length++) {
        printf("%d ", next);
        copy(token.data, &next, sizeof next);
        copy(position.data, &length, sizeof length);
        check(model_decode(NULL, &token, &position, MODEL, &logits, workspace));
        next = likeliest(&logits);
    }
    printf("%d\n", next);
    return 0;
}
