/* ---- Tables ----
 * What the runtime, which is the same in every generated file, knows of the kernels and of a call.
 *
 * Launch expressions read their leaves from numbered *slots*. A kernel's generics and dimensions
 * come first, then its parameters, then what its plan names.
 */

#include <dlfcn.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* For a helper that only some kernels need. */
#define TKC_HELPER static inline __attribute__((unused))
/* For one that is too long to repeat at each use. */
#define TKC_ROUTINE static __attribute__((noinline, unused))
#define TKC_COLD __attribute__((cold))

__extension__ typedef __int128 tkc_int;

typedef union {
    const void *pointer;
    int64_t integer;
    double real;
} tkc_value;

TKC_HELPER tkc_value tkc_pointer(const void *x) { tkc_value v; v.pointer = x; return v; }
TKC_HELPER tkc_value tkc_integer(tkc_int x) { tkc_value v; v.integer = (int64_t)x; return v; }
TKC_HELPER tkc_value tkc_real(double x) { tkc_value v; v.real = x; return v; }

/* An argument that is a tensor map. */
typedef struct {
    uint64_t words[16];
} __attribute__((aligned(128))) tkc_aligned_map;

/* A function in a binary, or the body of an op. */
typedef struct {
    const char *symbol;
    int target; /* among those of its source */
    int block[3], shared_bytes;
    bool overlaps;
    const char *arguments; /* for OpenCL: `p` for each pointer, and a digit for a scalar's bytes */
    int constant_count;
    const tkc_constant *constants;
} tkc_entry;

/* How an op passes one parameter, from `first_word` on. A view is its address, its shape and its
 * strides; an integer or a pointer is two words, and a float is a `double`. */
enum { TKC_ABSENT, TKC_VIEW, TKC_WHOLE, TKC_REAL };
typedef struct {
    int kind, first_word, dtype, rank;
} tkc_operand;

/* A call of a kernel in an op. */
typedef struct {
    const struct tkc_kernel *callee;
    const char *place;
    int operand_count, word_count;
    const tkc_operand *operands;
} tkc_site;

/* How far a call of an op has come. */
typedef struct {
    uint64_t workspace;
    int64_t workspace_bytes, launch_count, iterations;
    int refusal; /* the first of a callee */
    bool is_launching, has_launched, is_serial;
} tkc_run;

typedef struct tkc_call {
    const struct tkc_kernel *kernel;
    const tkc_value *values; /* the parameters, then the generics that are passed */
    void *stream;
    tkc_plan *plan;
    bool is_plan, has_grid; /* the workspaces of a plan are results, not arguments */
    /* The array that gave each generic and dimension. It is NULL until that is bound. */
    const char *origins[TKC_MOST_VARIABLES];
    int chosen[TKC_MOST_VARIABLES]; /* the position of each generic's choice */
    int64_t slots[TKC_MOST_SLOTS], grid[3];
    const char *undefined, *problem; /* the first expression that had no value, and why */
    bool knows_gpu;                  /* not while the GPU is only supposed */
    tkc_target gpu;
    int target;                      /* the one whose entries run on it */
    struct tkc_module *module;       /* NULL without a driver */
    const tkc_entry *entry;
    void (*unmet)(struct tkc_call *); /* words the last `require` that failed */
    tkc_run *run;                     /* of an op */
    /* Of a kernel that an op calls: where, and what is to hold the launch. */
    const tkc_site *site;
    const struct tkc_kernel *op;
    struct tkc_record *record;
} tkc_call;

/* The functions that are printed from a launch plan. */
typedef int tkc_steps(tkc_call *);
typedef void tkc_wording(tkc_call *); /* appends to the thread's message */

/* Or an op. */
typedef struct tkc_kernel {
    const char *name;
    const struct tkc_source *source;
    tkc_steps *early, *choose;
    bool asks_gpu; /* whether the choice of entry may depend on NUM_SMS */
} tkc_kernel;

typedef struct {
    const char *name;
    int bytes, fraction_bits, bias;
    uint64_t most; /* the bits of the largest finite float */
} tkc_element;

/* A binary, or PTX. */
typedef struct {
    const char *name;
    int target;       /* among those of its source */
    int sm;           /* 0 if it is not NVIDIA's */
    int shared_bytes; /* the most that one of its entries needs */
    int least_driver; /* as `cuDriverGetVersion` counts */
    uint64_t runs_on; /* bit i stands for the GPU `sm + i`, and the last bit for all later ones */
    size_t size;
    const uint64_t *words;
} tkc_image;

/* What was compiled from one file. */
typedef struct tkc_source {
    const char *name;
    int image_count, function_count;
    const char *const *targets;
    const tkc_image *images;  /* the best first */
    const tkc_entry *entries; /* the functions, and then the bodies */
} tkc_source;
