/* ---- Tensor maps ----
 * A program passes the same few arrays again and again, so each thread remembers its last maps.
 */

enum { TKC_REMEMBERED_MAPS = 16 };

typedef struct {
    int type, interleave, swizzle, promotion, fill, rank;
    uint32_t box[5];
} tkc_map;

typedef struct {
    uint64_t context;
    const tkc_map *map;
    uint64_t values[10], words[16];
} tkc_remembered_map;

static __thread struct {
    unsigned next;
    tkc_remembered_map maps[TKC_REMEMBERED_MAPS];
} tkc_recent;

/* `values` has the base, `rank` dims and `rank - 1` strides. */
TKC_ROUTINE int tkc_encode_map(const tkc_call *call, const tkc_map *map, const uint64_t *values,
                               tkc_aligned_map *encoded) {
    const uint64_t context = __atomic_load_n(&call->module->key, __ATOMIC_RELAXED);
    static const uint32_t element_strides[5] = {1, 1, 1, 1, 1};
    const size_t size = 2 * (size_t)map->rank * sizeof *values;
    tkc_remembered_map *known = tkc_recent.maps, *const end = known + TKC_REMEMBERED_MAPS;
    for (; known < end; known++) {
        if (known->values[0] != values[0] || known->map != map || known->context != context)
            continue;
        if (memcmp(known->values, values, size) != 0) continue;
        memcpy(encoded->words, known->words, sizeof known->words);
        return TKC_SUCCESS;
    }
    TKC_TRY(TKC_CU(cuTensorMapEncodeTiled, encoded, map->type, (uint32_t)map->rank,
                   (void *)(uintptr_t)values[0], values + 1, values + 1 + map->rank, map->box,
                   element_strides, map->interleave, map->swizzle, map->promotion, map->fill));
    /* On Blackwell, a driver may set a bit that faults if the tensor's allocation is smaller than
     * its extents suggest. NVIDIA's cure is to clear it (release notes of driver 595.71). */
    if (call->gpu.sm >= 100 && call->gpu.sm < 130) encoded->words[1] &= ~(UINT64_C(1) << 21);
    known = &tkc_recent.maps[tkc_recent.next++ % TKC_REMEMBERED_MAPS];
    known->context = context;
    known->map = map;
    memcpy(known->values, values, size);
    memcpy(known->words, encoded->words, sizeof known->words);
    return TKC_SUCCESS;
}
