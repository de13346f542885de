/* Multiply an array on the GPU.
 *
 * Your program probably has its memory from the CUDA runtime. This one asks the driver, so that it
 * builds with no CUDA toolkit.
 */

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "scale.h"

/* Call a function of the driver. `types` are those of its parameters. */
#define DRIVER(name, types, ...) \
    check(((int (*) types)dlsym(driver, #name))(__VA_ARGS__), #name " failed")

static void check(int status, const char *message) {
    if (status == 0) return;
    fprintf(stderr, "%s\n", message);
    exit(1);
}

int main(void) {
    float numbers[4] = {1, 2, 3, 4};
    tkc_tensor x = {NULL, TKC_F32, 1, {4}, {1}};
    void *context;

    /* This is optional. It tells early if there is no GPU that can run the kernels. */
    int status = scale_load();
    check(status, scale_error());

    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    DRIVER(cuDevicePrimaryCtxRetain, (void **, int), &context, 0);
    DRIVER(cuCtxSetCurrent, (void *), context);
    DRIVER(cuMemAlloc_v2, (void **, size_t), &x.data, sizeof numbers);
    DRIVER(cuMemcpy, (void *, void *, size_t), x.data, numbers, sizeof numbers);

    status = scale_multiply(NULL, &x, 2.5f);
    check(status, scale_error());

    DRIVER(cuMemcpy, (void *, void *, size_t), numbers, x.data, sizeof numbers);
    printf("%g %g %g %g\n", numbers[0], numbers[1], numbers[2], numbers[3]);
    return 0;
}
