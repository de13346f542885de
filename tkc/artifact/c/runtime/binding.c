/* ---- Binding ----
 * Decode a call's arguments into slots, for the steps of its launch plan. It needs no driver.
 */

TKC_COLD TKC_ROUTINE void tkc_say_undefined(const tkc_call *call) {
    TKC_REFUSE(call, "`%s` %s", call->undefined, call->problem);
}

static int tkc_check_defined(const tkc_call *call) {
    return call->undefined ? (tkc_say_undefined(call), TKC_LAUNCH_ERROR) : TKC_SUCCESS;
}

/* A check has failed. If an expression had no value, that is the cause. */
TKC_COLD TKC_ROUTINE int tkc_report(tkc_call *call, tkc_wording *say) {
    TKC_TRY(tkc_check_defined(call));
    TKC_REFUSE(call, "%s", "");
    return say(call), TKC_LAUNCH_ERROR;
}

TKC_HELPER const char *tkc_text_of(tkc_value given) {
    return given.pointer ? (const char *)given.pointer : "None";
}

/* `slots` are the address, the shape and the strides. Without `is_wanted` they are all 0. A pointer
 * has rank 0. A tensor of the wrong rank is left unread, for the plan to refuse. */
TKC_HELPER int tkc_read_array(tkc_call *call, const char *name, const tkc_tensor *given, int rank,
                              bool is_wanted, int64_t *slots) {
    int64_t *shape = slots + 1, *strides = shape + rank, least = INT64_MAX, dense = 1;
    if (!is_wanted) return memset(slots, 0, (size_t)(1 + 2 * rank) * sizeof *slots), TKC_SUCCESS;
    if (!given) return TKC_REFUSE(call, TKC_MISSING, name);
    *slots = (int64_t)(uintptr_t)given;
    if (rank == 0 || given->rank != rank) return TKC_SUCCESS;
    for (int axis = 0; axis < rank; axis++) {
        shape[axis] = given->shape[axis];
        strides[axis] = given->strides[axis];
        least = shape[axis] < least ? shape[axis] : least;
    }
    if (least < 0) return TKC_REFUSE(call, "`%s` has the negative extent %" PRId64, name, least);
    *slots = least ? (int64_t)(uintptr_t)given->data : 0;
    for (int axis = rank - 1; least <= 1 && axis >= 0; axis--) {
        if (least == 0 || shape[axis] == 1) strides[axis] = dense;
        dense = (int64_t)tkc_max((tkc_int)shape[axis] * strides[axis], 1);
    }
    return TKC_SUCCESS;
}

/* An integer that is passed as a double, since its generic has both floats and integers. */
TKC_HELPER int tkc_read_whole_number(tkc_call *call, const char *name, double real, int64_t *slot) {
    const bool small = real >= -9223372036854775808.0 && real < 9223372036854775808.0;
    if (!small || (double)(int64_t)real != real)
        return TKC_REFUSE(call, "`%s` must be an integer, but is `%.9g`", name, real);
    return *slot = (int64_t)real, TKC_SUCCESS;
}
