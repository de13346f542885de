/* ---- Launching and planning ---- */

TKC_HELPER int tkc_launch(tkc_call *call, void **arguments) {
    const tkc_entry *entry = call->entry;
    return TKC_CALL(cuLaunchKernel, call->module->functions[entry - tkc_file.entries],
                    (unsigned)call->grid[0], (unsigned)call->grid[1], (unsigned)call->grid[2],
                    (unsigned)entry->block[0], (unsigned)entry->block[1], (unsigned)entry->block[2],
                    (unsigned)entry->shared_bytes, call->stream, arguments, NULL);
}

/* `layout` is the shape and then the strides. */
TKC_HELPER void tkc_fill_workspace(tkc_value given, int64_t type, int rank, const int64_t *layout) {
    /* A plan's function takes a workspace without `const`. */
    tkc_tensor *workspace = (tkc_tensor *)(uintptr_t)given.pointer;
    if (!workspace) return;
    workspace->dtype = (int32_t)type;
    workspace->rank = rank;
    memcpy(workspace->shape, layout, (size_t)rank * sizeof *layout);
    memcpy(workspace->strides, layout + rank, (size_t)rank * sizeof *layout);
}

TKC_HELPER int tkc_fill_plan(const tkc_call *call) {
    if (!call->plan) return TKC_SUCCESS;
    call->plan->symbol = call->entry->symbol;
    memcpy(call->plan->grid, call->grid, sizeof call->grid);
    call->plan->constant_count = call->entry->constant_count;
    call->plan->constants = call->entry->constants;
    return TKC_SUCCESS;
}

TKC_HELPER int tkc_submit(const tkc_kernel *kernel, const tkc_value *values, void *stream,
                          const uint32_t *grid, bool is_plan, tkc_plan *plan) {
    tkc_call call; /* it is large, so only what is read before it is written is set */
    call.kernel = kernel;
    call.values = values;
    call.stream = stream;
    call.plan = plan;
    call.is_plan = is_plan;
    call.has_grid = grid != NULL;
    call.undefined = NULL;
    call.module = NULL;
    memset(call.origins, 0, sizeof call.origins);
    for (int axis = 0; axis < 3; axis++) call.grid[axis] = grid ? grid[axis] : 0;
    TKC_TRY(kernel->early(&call));
    if (!tkc_driver_started()) TKC_TRY(tkc_check_any_gpu(&call));
    return tkc_in_context(stream, tkc_serve, &call);
}
