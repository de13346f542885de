/* ---- The launches of ops ----
 * An op gives each launch as a site and a list of words. The callee's plan is a function of those
 * and the context alone, and a model makes the same launches again and again. So a table remembers
 * what came of them: the entry, its grid, and its arguments with their tensor maps.
 *
 * All threads share the table, and none waits. A thread takes a record by setting its tag to
 * `TKC_TAKEN`, and one that finds no record does the work again.
 */

#ifndef TKC_REMEMBERED_LAUNCHES
#define TKC_REMEMBERED_LAUNCHES 4096
#endif
#ifndef TKC_OVERLAP
#define TKC_OVERLAP 1
#endif

enum {
    TKC_WAYS = 8, /* the records that a launch may have */
    TKC_SETS = TKC_REMEMBERED_LAUNCHES / TKC_WAYS + 1,
    TKC_TAKEN = 1 /* any other tag is 0, or a hash that is above this */
};

typedef struct tkc_record {
    const tkc_site *site;
    uint64_t context;
    const tkc_entry *entry; /* NULL if the grid is empty */
    const char *layout;     /* for each argument, `m` for a tensor map or `w` for one word */
    unsigned grid[3];
    int64_t words[TKC_MOST_OPERAND_WORDS + TKC_MOST_ARGUMENT_WORDS]; /* the site's, then those */
} tkc_record;

static uint64_t tkc_tags[TKC_SETS][TKC_WAYS] __attribute__((aligned(64))); /* atomic */
/* By way, so that a table with few launches in it takes few pages. */
static tkc_record tkc_records[TKC_WAYS][TKC_SETS];

static size_t tkc_words_of(char kind) {
    return kind == 'm' ? sizeof(tkc_aligned_map) / sizeof(int64_t) : 1;
}

/* The last step of a callee's plan. */
TKC_ROUTINE int tkc_keep_launch(tkc_call *call, void **arguments, const char *layout) {
    tkc_record *record = call->record;
    int64_t *next = record->words + call->site->word_count;
    record->entry = call->entry;
    record->layout = layout;
    for (int axis = 0; axis < 3; axis++) record->grid[axis] = (unsigned)call->grid[axis];
    for (int i = 0; layout[i]; i++) {
        if (layout[i] == 'm') memcpy(next, arguments[i], sizeof(tkc_aligned_map));
        else memcpy(next, arguments[i], sizeof *next);
        next += tkc_words_of(layout[i]);
    }
    return TKC_SUCCESS;
}

/* An integer or an address takes two words, since only its callee knows what it must fit. */
TKC_HELPER void tkc_put_whole(int64_t *words, tkc_int x) { memcpy(words, &x, sizeof x); }
TKC_HELPER void tkc_put_real(int64_t *words, double x) { memcpy(words, &x, sizeof x); }

TKC_HELPER tkc_int tkc_whole_of(tkc_value given) {
    tkc_int x = 0;
    if (given.pointer) memcpy(&x, given.pointer, sizeof x);
    return x;
}

/* Follow the callee's plan. Without a `record`, it is only asked what would be launched. */
static int tkc_dispatch(const tkc_call *op, const tkc_site *site, const int64_t *words,
                        tkc_record *record) {
    tkc_tensor tensors[TKC_MOST_OPERANDS];
    tkc_value values[TKC_MOST_OPERANDS];
    tkc_call call;
    for (int i = 0; i < site->operand_count; i++) {
        const tkc_operand *operand = &site->operands[i];
        const int64_t *own = words + operand->first_word;
        tkc_tensor *tensor = &tensors[i];
        switch (operand->kind) {
        case TKC_ABSENT: values[i].pointer = NULL; break;
        case TKC_WHOLE: values[i].pointer = own; break;
        case TKC_REAL: memcpy(&values[i].real, own, sizeof *own); break;
        default:
            tensor->data = (void *)(uintptr_t)*own;
            tkc_describe(tensor, operand->dtype, operand->rank, own + 1);
            values[i].pointer = tensor;
        }
    }
    tkc_start_call(&call, site->callee, values, record == NULL);
    call.site = site;
    call.op = op->kernel;
    call.record = record;
    call.module = op->module;
    call.gpu = op->gpu;
    call.target = op->target;
    call.knows_gpu = true;
    TKC_TRY(site->callee->early(&call));
    return site->callee->choose(&call);
}

static int tkc_launch_record(tkc_call *op, tkc_record *record) {
    const tkc_entry *entry = record->entry;
    void *arguments[TKC_MOST_ARGUMENTS];
    if (!entry) return TKC_SUCCESS;
    int64_t *next = record->words + record->site->word_count;
    for (int i = 0; record->layout[i]; i++) {
        arguments[i] = next;
        next += tkc_words_of(record->layout[i]);
    }
    /* The first comes after the caller's own work in the ordinary way. */
    const bool follows = TKC_OVERLAP && op->run->has_launched && !op->run->is_serial;
    op->run->has_launched = true;
    return tkc_launch_entry(op, entry, record->grid, arguments, follows);
}

static uint64_t tkc_hash(uint64_t hash, const int64_t *words, int count) {
    const uint64_t odd = 0x9e3779b97f4a7c15u;
    for (int i = 0; i < count; i++) {
        /* The product does not wait for the words before, so a word takes about two cycles. */
        hash = (hash << 23 | hash >> 41) + (uint64_t)words[i] * odd;
    }
    hash = (hash ^ hash >> 32) * odd;
    return (hash ^ hash >> 29) | (uint64_t)1 << 63;
}

/* Take the record that has the tag `wanted`, and give its way, or else -1. */
static int tkc_take(uint64_t *tags, uint64_t wanted) {
    for (int way = 0; way < TKC_WAYS; way++) {
        uint64_t tag = __atomic_load_n(&tags[way], __ATOMIC_RELAXED);
        if (tag == wanted && __atomic_compare_exchange_n(&tags[way], &tag, TKC_TAKEN, false,
                                                         __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
            return way;
    }
    return -1;
}

/* An unused record, or else each in turn. */
static int tkc_take_another(uint64_t *tags) {
    static __thread unsigned turn;
    int way = tkc_take(tags, 0);
    if (way >= 0) return way;
    way = (int)(turn++ % TKC_WAYS);
    return __atomic_exchange_n(&tags[way], TKC_TAKEN, __ATOMIC_ACQUIRE) == TKC_TAKEN ? -1 : way;
}

/* Check a launch, and in the op's second pass make it. */
static int tkc_serve_site(tkc_call *op, const tkc_site *site, const int64_t *words) {
    const uint64_t context = __atomic_load_n(&op->module->key, __ATOMIC_RELAXED);
    const uint64_t hash = tkc_hash((uintptr_t)site + (context << 48), words, site->word_count);
    const size_t set = (size_t)((hash & UINT32_MAX) * TKC_SETS >> 32);
    const size_t size = (size_t)site->word_count * sizeof *words;
    tkc_record spare;
    int way = tkc_take(tkc_tags[set], hash), status = TKC_SUCCESS;
    const bool has_tag = way >= 0;
    if (!has_tag) way = tkc_take_another(tkc_tags[set]);
    tkc_record *record = way < 0 ? &spare : &tkc_records[way][set];

    const bool is_known = has_tag && record->site == site && record->context == context
                          && !memcmp(record->words, words, size);
    if (!is_known) {
        record->site = site;
        record->context = context;
        record->entry = NULL;
        memcpy(record->words, words, size);
        status = tkc_dispatch(op, site, words, record);
    }
    const uint64_t tag = status ? 0 : hash;
    if (!status && op->run->is_launching) status = tkc_launch_record(op, record);
    if (way >= 0) __atomic_store_n(&tkc_tags[set][way], tag, __ATOMIC_RELEASE);
    return status;
}

/* The step `call`. As in Python, a callee's refusal stands only if the op's own checks all pass. */
TKC_ROUTINE int tkc_call_kernel(tkc_call *op, const tkc_site *site, const int64_t *words) {
    tkc_run *run = op->run;
    TKC_TRY(tkc_check_defined(op));
    if (run->is_launching) return tkc_serve_site(op, site, words);
    run->launch_count++;
    if (run->refusal) return TKC_SUCCESS;
    run->refusal = op->is_plan ? tkc_dispatch(op, site, words, NULL)
                               : tkc_serve_site(op, site, words);
    return TKC_SUCCESS;
}
