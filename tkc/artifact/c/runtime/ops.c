/* ---- Ops ----
 * A call follows its op's steps twice: to check every launch, and then to make them. So it needs
 * no list of them, whose length would have no bound.
 */

/* An address, and the block of the workspace that it points into. That is empty for any other. */
typedef struct {
    uint64_t address;
    int64_t start, stop;
} tkc_base;

/* A tensor that the caller passes. */
typedef struct {
    const char *name;
    int position; /* among the call's values */
    bool is_result;
} tkc_passed_tensor;

/* Where a plan takes the workspace to be, and each tensor that it is not given a step further. */
#define TKC_PLANNED_ADDRESS ((uint64_t)1 << 48)

TKC_HELPER tkc_base tkc_base_at(uint64_t address) {
    const tkc_base base = {address, 0, 0};
    return base;
}

/* The step `allocate`. `keep` has positions in `bases`. */
TKC_ROUTINE int tkc_allocate(tkc_call *call, tkc_base *bases, int made, int64_t size,
                             const int *keep, int keep_count) {
    int64_t start = 0;
    TKC_TRY(tkc_check_defined(call));
    if (size < 0) return TKC_REFUSE(call, "a tensor cannot have %" PRId64 " bytes", size);
    for (bool has_moved = true; has_moved;) {
        if (size > INT64_MAX - TKC_ALIGNMENT - start)
            return TKC_REFUSE(call, "the size of its workspace overflows");
        const int64_t tried = start;
        for (int i = 0; i < keep_count; i++) {
            const tkc_base *kept = &bases[keep[i]];
            if (kept->start < tried + size && start < kept->stop)
                start = (kept->stop + TKC_ALIGNMENT - 1) / TKC_ALIGNMENT * TKC_ALIGNMENT;
        }
        has_moved = start != tried;
    }
    const tkc_base base = {call->run->workspace + (uint64_t)start, start, start + size};
    bases[made] = base;
    if (base.stop > call->run->workspace_bytes) call->run->workspace_bytes = base.stop;
    return TKC_SUCCESS;
}

/* How often a loop goes round. */
TKC_HELPER int tkc_count_trips(tkc_call *call, int64_t start, int64_t stop, int64_t step,
                               int64_t *trips) {
    TKC_TRY(tkc_check_defined(call));
    const tkc_int count = step ? tkc_max(tkc_cdiv(call, "", (tkc_int)stop - start, step), 0) : 0;
    if (count > TKC_MOST_ITERATIONS - call->run->iterations)
        return TKC_REFUSE(call, TKC_TOO_MANY_ITERATIONS);
    call->run->iterations += *trips = (int64_t)count;
    return TKC_SUCCESS;
}

/* The results and the workspace share no memory with each other or with a parameter. */
static int tkc_check_outputs(const tkc_call *call, const tkc_passed_tensor *passed, int count) {
    const uint64_t address = call->run->workspace;
    const int64_t size = call->run->workspace_bytes;
    const tkc_tensor workspace = {(void *)(uintptr_t)address, TKC_U8, 1, {size}, {1}};
    if (size && !address)
        return TKC_REFUSE(call, "it needs a workspace of %" PRId64 " bytes, but is given NULL",
                          size);
    if (size && address % TKC_ALIGNMENT)
        return TKC_REFUSE(call, "its workspace must be aligned to %d bytes, but is at 0x%" PRIx64,
                          TKC_ALIGNMENT, address);
    for (int i = 0; i < count; i++) {
        const tkc_tensor *tensor = (const tkc_tensor *)call->values[passed[i].position].pointer;
        if (tensor && size && tkc_share_memory(&workspace, tensor))
            return TKC_REFUSE(call, "its workspace, of %" PRId64 " bytes, overlaps `%s`", size,
                              passed[i].name);
        for (int j = 0; passed[i].is_result && j < i; j++) {
            const tkc_tensor *other = (const tkc_tensor *)call->values[passed[j].position].pointer;
            if (other && tkc_share_memory(tensor, other))
                return TKC_REFUSE(call, "`%s` is a result, so it must not overlap `%s`",
                                  passed[i].name, passed[j].name);
        }
    }
    return TKC_SUCCESS;
}

/* The step `Run`. `passed` has the parameters first. */
TKC_HELPER int tkc_follow(tkc_call *call, tkc_steps *body, const tkc_passed_tensor *passed,
                          int count) {
    tkc_run *run = call->run;
    TKC_TRY(body(call));
    if (call->is_plan) return run->refusal;
    TKC_TRY(tkc_check_outputs(call, passed, count));
    TKC_TRY(run->refusal);
    run->is_launching = true;
    run->iterations = 0;
    return body(call);
}

TKC_HELPER int tkc_submit_op(const tkc_kernel *op, const tkc_value *values, void *stream,
                             void *workspace) {
    tkc_run run = {(uintptr_t)workspace, 0, 0, 0, TKC_SUCCESS, false, false, false};
    tkc_call call;
    tkc_start_call(&call, op, values, false);
    call.stream = stream;
    call.run = &run;
    return tkc_complete(&call);
}

TKC_HELPER int tkc_plan_op(const tkc_kernel *op, const tkc_value *values, tkc_op_plan *plan) {
    tkc_run run = {TKC_PLANNED_ADDRESS, 0, 0, 0, TKC_SUCCESS, false, false, false};
    tkc_call call;
    tkc_start_call(&call, op, values, true);
    call.run = &run;
    TKC_TRY(tkc_complete(&call));
    if (!plan) return TKC_SUCCESS;
    plan->workspace_bytes = (size_t)run.workspace_bytes;
    plan->launch_count = run.launch_count;
    plan->constant_count = call.entry->constant_count;
    plan->constants = call.entry->constants;
    return TKC_SUCCESS;
}
