/* ---- Contexts ----
 * Each context gets its own module for each source. It is known by its id and not by its handle,
 * since the driver gives the handle of a destroyed context to the next.
 *
 * Launches search a source's list without a lock. So a record is never freed or unlinked:
 * unloading clears its key, and a later load fills it again and sets the key last.
 */

typedef struct tkc_module {
    struct tkc_module *next;
    uint64_t key; /* atomic; the context's id plus one, or 0 */
    void *handle;
    tkc_target limits;
    int target, driver_version;
    void *functions[TKC_MOST_FUNCTIONS];
} tkc_module;

static tkc_module *tkc_modules[TKC_SOURCE_COUNT]; /* atomic */

static tkc_module *tkc_find_module(const tkc_source *source, uint64_t key) {
    tkc_module *module = __atomic_load_n(&tkc_modules[source - tkc_sources], __ATOMIC_ACQUIRE);
    while (module && __atomic_load_n(&module->key, __ATOMIC_ACQUIRE) != key) module = module->next;
    return module;
}

static int tkc_choose_image(const tkc_source *source, tkc_module *module, const tkc_image **image) {
    int device, major, minor, num_sms, shared_bytes;
    char name[256] = "";
    TKC_TRY(TKC_CALL(cuDriverGetVersion, &module->driver_version));
    TKC_TRY(TKC_CALL(cuCtxGetDevice, &device));
    TKC_TRY(TKC_CALL(cuDeviceGetAttribute, &major, TKC_COMPUTE_CAPABILITY_MAJOR, device));
    TKC_TRY(TKC_CALL(cuDeviceGetAttribute, &minor, TKC_COMPUTE_CAPABILITY_MINOR, device));
    TKC_TRY(TKC_CALL(cuDeviceGetAttribute, &num_sms, TKC_MULTIPROCESSOR_COUNT, device));
    TKC_TRY(TKC_CALL(cuDeviceGetAttribute, &shared_bytes, TKC_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
                     device));
    const tkc_target gpu = {10 * major + minor, num_sms, shared_bytes};
    if (!(*image = tkc_best_image(source, gpu, module->driver_version))) {
        TKC_TRY(TKC_CALL(cuDeviceGetName, name, (int)sizeof name, device));
        return tkc_refuse_gpu(source, name, gpu.sm, module->driver_version);
    }
    module->limits = gpu;
    module->target = (*image)->target;
    return TKC_SUCCESS;
}

/* The driver loads a function when it is first named. Naming all now keeps that out of launches. */
static int tkc_load_functions(const tkc_source *source, tkc_module *module) {
    for (int i = 0; i < source->function_count; i++) {
        const tkc_entry *entry = &source->entries[i];
        void **function = &module->functions[i];
        if (entry->target != module->target || entry->shared_bytes > module->limits.shared_bytes)
            continue;
        TKC_TRY(TKC_CALL(cuModuleGetFunction, function, module->handle, entry->symbol));
        if (entry->shared_bytes > TKC_DEFAULT_SHARED_BYTES)
            TKC_TRY(TKC_CALL(cuFuncSetAttribute, *function, TKC_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                             entry->shared_bytes));
    }
    return TKC_SUCCESS;
}

/* The caller holds the lock. */
static int tkc_load_module(const tkc_source *source, uint64_t key) {
    const tkc_image *image = NULL;
    tkc_module *module = tkc_find_module(source, 0), **first = &tkc_modules[source - tkc_sources];
    if (!module) {
        module = (tkc_module *)calloc(1, sizeof *module);
        if (!module) return TKC_FAIL(TKC_DEVICE_ERROR, "the host is out of memory");
        module->next = *first;
        __atomic_store_n(first, module, __ATOMIC_RELEASE);
    }
    TKC_TRY(tkc_choose_image(source, module, &image));
    TKC_TRY(TKC_CALL(cuModuleLoadData, &module->handle, image->words));
    const int status = tkc_load_functions(source, module);
    if (status) return tkc_driver.cuModuleUnload(module->handle), status;
    __atomic_store_n(&module->key, key, __ATOMIC_RELEASE);
    return TKC_SUCCESS;
}

static int tkc_get_module(const tkc_source *source, uint64_t key, const tkc_module **module) {
    if ((*module = tkc_find_module(source, key))) return TKC_SUCCESS;
    pthread_mutex_lock(&tkc_lock);
    const int status = tkc_find_module(source, key) ? TKC_SUCCESS : tkc_load_module(source, key);
    *module = tkc_find_module(source, key);
    pthread_mutex_unlock(&tkc_lock);
    return status;
}

/* The primary context of the first GPU, where the CUDA runtime starts a new thread. */
static int tkc_default_context(void **context, unsigned long long *id) {
    static void *retained; /* atomic; a race retains it twice, which is harmless */
    int device;
    *context = __atomic_load_n(&retained, __ATOMIC_ACQUIRE);
    /* After `cudaDeviceReset` it has no id until it is retained again. */
    if (*context && tkc_driver.cuCtxGetId(*context, id) == 0) return TKC_SUCCESS;
    TKC_TRY(TKC_CALL(cuDeviceGet, &device, 0));
    TKC_TRY(TKC_CALL(cuDevicePrimaryCtxRetain, context, device));
    __atomic_store_n(&retained, *context, __ATOMIC_RELEASE);
    return TKC_CALL(cuCtxGetId, *context, id);
}

/* For a thread that has no context. The default streams then have none either. */
static int tkc_context_of(void *stream, void **context, unsigned long long *id) {
    const int result = stream ? tkc_driver.cuStreamGetCtx(stream, context) : TKC_INVALID_CONTEXT;
    if (result == TKC_INVALID_CONTEXT) return tkc_default_context(context, id);
    TKC_TRY(tkc_driver_status("cuStreamGetCtx", result));
    return TKC_CALL(cuCtxGetId, *context, id);
}

typedef int tkc_action(uint64_t key, tkc_call *call);

/* Act in the thread's context. A thread with none borrows the stream's, or the default one. */
static int tkc_in_context(void *stream, tkc_action *action, tkc_call *call) {
    unsigned long long id;
    void *context;
    if (!tkc_driver_started()) TKC_TRY(tkc_start_driver());
    const int result = tkc_driver.cuCtxGetId(NULL, &id);
    if (result == 0) return action(id + 1, call);
    /* Which failure means that there is no context is not documented. */
    TKC_TRY(TKC_CALL(cuCtxGetCurrent, &context));
    if (context) return tkc_driver_status("cuCtxGetId", result);

    TKC_TRY(tkc_context_of(stream, &context, &id));
    TKC_TRY(TKC_CALL(cuCtxPushCurrent_v2, context));
    const int status = action(id + 1, call);
    tkc_driver.cuCtxPopCurrent_v2(&context);
    return status;
}

/* Load the module if need be, and go on to choose an entry and launch it. */
static int tkc_serve(uint64_t key, tkc_call *call) {
    TKC_TRY(tkc_get_module(call->kernel->source, key, &call->module));
    call->gpu = call->module->limits;
    call->target = call->module->target;
    call->knows_gpu = true;
    return call->kernel->choose(call);
}

static int tkc_load_all(uint64_t key, tkc_call *call) {
    const tkc_module *module;
    (void)call;
    for (int i = 0; i < TKC_SOURCE_COUNT; i++)
        TKC_TRY(tkc_get_module(&tkc_sources[i], key, &module));
    return TKC_SUCCESS;
}

static int tkc_unload_all(uint64_t key, tkc_call *call) {
    int status = TKC_SUCCESS;
    (void)call;
    pthread_mutex_lock(&tkc_lock);
    for (int i = 0; i < TKC_SOURCE_COUNT && !status; i++) {
        tkc_module *module = tkc_find_module(&tkc_sources[i], key);
        if (!module) continue;
        __atomic_store_n(&module->key, 0, __ATOMIC_RELEASE);
        status = TKC_CALL(cuModuleUnload, module->handle);
    }
    pthread_mutex_unlock(&tkc_lock);
    return status;
}

static int tkc_unload_library(void) {
    return tkc_driver_started() ? tkc_in_context(NULL, tkc_unload_all, NULL) : TKC_SUCCESS;
}
