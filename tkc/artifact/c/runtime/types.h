/* The types that every header from tkc shares. */
#ifndef TKC_TYPES_1
#define TKC_TYPES_1

/* Element types. Zero is none of them, so a tensor that was never filled in is refused. */
enum {
    TKC_BOOL = 1, TKC_I8, TKC_I16, TKC_I32, TKC_I64, TKC_U8, TKC_U16, TKC_U32, TKC_U64,
    TKC_F8E4M3, TKC_F8E5M2, TKC_F16, TKC_BF16, TKC_F32, TKC_F64
};

/* What a function returns. */
enum {
    TKC_SUCCESS,
    TKC_LAUNCH_ERROR,   /* arguments that the kernel does not admit; nothing was launched */
    TKC_ARTIFACT_ERROR, /* nothing was compiled that runs on this GPU */
    TKC_DEVICE_ERROR    /* no usable GPU, or a failure in its driver */
};

/* An array in the device's memory. Strides count elements. */
typedef struct {
    void *data;
    int32_t dtype, rank;
    int64_t shape[8], strides[8];
} tkc_tensor;

/* A tunable. `value` is an integer, a bool or an element type, and 0 for anything else. */
typedef struct {
    const char *name, *text;
    int64_t value;
} tkc_constant;

/* What a call would launch. Its pointers stay valid for ever. */
typedef struct {
    const char *symbol;
    int64_t grid[3]; /* all 0 if the caller passes the grid */
    int32_t constant_count;
    const tkc_constant *constants;
} tkc_plan;

#endif

/* These came later, and so have a guard of their own. */
#ifndef TKC_TYPES_2
#define TKC_TYPES_2

/* What a call of an op would do. Its pointers stay valid for ever. */
typedef struct {
    size_t workspace_bytes;
    int64_t launch_count; /* with those whose grids are empty */
    int32_t constant_count;
    const tkc_constant *constants;
} tkc_op_plan;

/* A GPU for plans to suppose, such as {90, 132, 227 * 1024} for an H100. */
typedef struct {
    int32_t sm; /* ten times its compute capability */
    int32_t num_sms;
    int32_t shared_bytes; /* the most that a block may ask for */
} tkc_target;

#endif

#ifndef TKC_TYPES_3
#define TKC_TYPES_3

/* The drivers, in the order in which they are tried. */
enum { TKC_CUDA = 1, TKC_HIP, TKC_OPENCL };

#endif
