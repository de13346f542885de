/* ---- Binding ----
 * Decode a call's arguments into slots, for the steps of its launch plan. It needs no driver.
 */

static int tkc_check_defined(const tkc_call *call) {
    if (!call->undefined) return TKC_SUCCESS;
    return TKC_REFUSE(call, "`%s` %s", call->undefined, call->problem);
}

/* A check has failed. If an expression had no value, that is the cause. */
__attribute__((cold, unused)) static int tkc_report(tkc_call *call, tkc_wording *say) {
    TKC_TRY(tkc_check_defined(call));
    TKC_REFUSE(call, "%s", "");
    return say(call), TKC_LAUNCH_ERROR;
}

typedef struct {
    const char *text;
    int64_t value; /* an integer, an element type, or the bits of a double */
} tkc_choice;

typedef enum { TKC_DEDUCED, TKC_SIGNED, TKC_REAL, TKC_TYPE, TKC_TEXT } tkc_form;

typedef struct {
    const char *name, *choices_text;
    tkc_form form; /* how the caller gives it */
    int slot, choice_count;
    const tkc_choice *choices;
} tkc_generic;

/* Give a generic a value, and tell whether that is one of its choices. */
TKC_HELPER bool tkc_set_generic(tkc_call *call, const tkc_generic *generic, int64_t value) {
    call->slots[generic->slot] = value;
    for (int i = 0; i < generic->choice_count; i++)
        if (generic->choices[i].value == value) return call->chosen[generic->slot] = i, true;
    return false;
}

TKC_HELPER int tkc_read_generic(tkc_call *call, const tkc_generic *generic, tkc_value given) {
    const char *text = NULL;
    call->origins[generic->slot] = "";
    if (generic->form == TKC_TEXT) {
        text = given.pointer ? (const char *)given.pointer : "None";
        for (int i = 0; i < generic->choice_count; i++) {
            if (strcmp(generic->choices[i].text, text) != 0) continue;
            call->slots[generic->slot] = generic->choices[i].value;
            return call->chosen[generic->slot] = i, TKC_SUCCESS;
        }
    } else if (tkc_set_generic(call, generic, given.integer)) {
        return TKC_SUCCESS;
    }
    TKC_REFUSE(call, TKC_NOT_A_CHOICE, generic->name, generic->choices_text);
    if (generic->form == TKC_SIGNED) return tkc_say("`%" PRId64 "`", given.integer);
    if (generic->form == TKC_REAL) return tkc_say("`%.9g`", given.real);
    return tkc_say("`%s`", text ? text : tkc_element_of(given.integer)->name);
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
