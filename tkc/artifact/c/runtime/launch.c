/* ---- Launching and planning ---- */

TKC_HELPER int tkc_launch(tkc_call *call, void **arguments) {
    const unsigned grid[] = {(unsigned)call->grid[0], (unsigned)call->grid[1],
                             (unsigned)call->grid[2]};
    return tkc_launch_entry(call, call->entry, grid, arguments, false);
}

/* Fill in all but the `data`. `layout` is the shape and then the strides. */
TKC_HELPER void tkc_describe(tkc_tensor *tensor, int64_t type, int rank, const int64_t *layout) {
    tensor->dtype = (int32_t)type;
    tensor->rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        tensor->shape[axis] = layout[axis];
        tensor->strides[axis] = layout[rank + axis];
    }
}

/* A plan's function takes a workspace or a result without `const`. */
TKC_HELPER void tkc_fill_tensor(tkc_value given, int64_t type, int rank, const int64_t *layout) {
    if (given.pointer) tkc_describe((tkc_tensor *)(uintptr_t)given.pointer, type, rank, layout);
}

TKC_ROUTINE int tkc_fill_plan(const tkc_call *call) {
    if (!call->plan) return TKC_SUCCESS;
    call->plan->symbol = call->entry->symbol;
    memcpy(call->plan->grid, call->grid, sizeof call->grid);
    call->plan->constant_count = call->entry->constant_count;
    call->plan->constants = call->entry->constants;
    return TKC_SUCCESS;
}

/* A call is large, so only what is read before it is written is set. */
static inline void tkc_start_call(tkc_call *call, const tkc_kernel *kernel, const tkc_value *values,
                                  bool is_plan) {
    call->kernel = kernel;
    call->values = values;
    call->stream = NULL;
    call->plan = NULL;
    call->is_plan = is_plan;
    call->has_grid = call->knows_gpu = false;
    call->undefined = NULL;
    call->module = NULL;
    call->run = NULL;
    call->site = NULL;
    memset(call->origins, 0, sizeof call->origins);
    memset(call->grid, 0, sizeof call->grid);
}

static inline int tkc_complete(tkc_call *call) {
    const tkc_driver *driver;
    TKC_TRY(call->kernel->early(call));
    if (call->is_plan && tkc_stated.sm) return tkc_plan_for_stated(call);
    if (!tkc_started_driver()) TKC_TRY(tkc_check_any_gpu(call));
    TKC_TRY(tkc_get_driver(&driver));
    return driver->enter(call->stream, tkc_serve, call);
}

TKC_HELPER int tkc_submit(const tkc_kernel *kernel, const tkc_value *values, void *stream,
                          const uint32_t *grid) {
    tkc_call call;
    tkc_start_call(&call, kernel, values, false);
    call.stream = stream;
    call.has_grid = grid != NULL;
    for (int axis = 0; grid && axis < 3; axis++) call.grid[axis] = grid[axis];
    return tkc_complete(&call);
}

TKC_HELPER int tkc_plan_kernel(const tkc_kernel *kernel, const tkc_value *values, tkc_plan *plan) {
    tkc_call call;
    tkc_start_call(&call, kernel, values, true);
    call.plan = plan;
    return tkc_complete(&call);
}
