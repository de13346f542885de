/* ---- Modules ----
 * Each context gets its own module for each source.
 *
 * Launches search a source's list without a lock. So a record is never freed or unlinked:
 * unloading clears its key, and a later load fills it again and sets the key last.
 */

static tkc_module *tkc_modules[TKC_SOURCE_COUNT]; /* atomic */

static tkc_module *tkc_find_module(const tkc_source *source, uint64_t key) {
    tkc_module *module = __atomic_load_n(&tkc_modules[source - tkc_sources], __ATOMIC_ACQUIRE);
    while (module && __atomic_load_n(&module->key, __ATOMIC_ACQUIRE) != key) module = module->next;
    return module;
}

/* The caller holds the lock, for this and for the next two. */
static int tkc_load_function(const tkc_source *source, tkc_module *module, ptrdiff_t index) {
    void *function = module->functions[index];
    if (function) return TKC_SUCCESS;
    TKC_TRY(module->driver->load_function(module, &source->entries[index], &function));
    __atomic_store_n(&module->functions[index], function, __ATOMIC_RELEASE);
    return TKC_SUCCESS;
}

/* A driver loads a function when it is first named. Naming all now keeps that out of launches. */
static int tkc_load_functions(const tkc_source *source, tkc_module *module) {
    for (int i = 0; i < source->function_count; i++) {
        const tkc_entry *entry = &source->entries[i];
        const bool fits = entry->shared_bytes <= module->limits.shared_bytes;
        if (fits && entry->target == module->image->target)
            TKC_TRY(tkc_load_function(source, module, i));
    }
    return TKC_SUCCESS;
}

static int tkc_load_module(const tkc_source *source, uint64_t key) {
    const tkc_driver *driver = tkc_driver_of(key);
    tkc_processor processor = {"", "", {0, 0, 0}, 0};
    tkc_module *module = tkc_find_module(source, 0), **first = &tkc_modules[source - tkc_sources];
    if (!module) {
        module = (tkc_module *)calloc(1, sizeof *module);
        if (!module) return TKC_FAIL(TKC_DEVICE_ERROR, "the host is out of memory");
        module->next = *first;
        __atomic_store_n(first, module, __ATOMIC_RELEASE);
    }
    TKC_TRY(driver->describe(&processor));
    TKC_TRY(tkc_choose_image(source, &processor, &module->image));
    module->driver = driver;
    module->limits = processor.limits;
    module->driver_version = processor.driver_version;
    memset(module->functions, 0, sizeof module->functions);
    TKC_TRY(driver->load(module));
    const int status = driver->is_lazy ? TKC_SUCCESS : tkc_load_functions(source, module);
    if (status) {
        const tkc_text cause = tkc_message;
        return driver->unload(module), tkc_message = cause, status;
    }
    __atomic_store_n(&module->key, key, __ATOMIC_RELEASE);
    return TKC_SUCCESS;
}

static int tkc_get_module(const tkc_source *source, uint64_t key, tkc_module **module) {
    if ((*module = tkc_find_module(source, key))) return TKC_SUCCESS;
    pthread_mutex_lock(&tkc_lock);
    const int status = tkc_find_module(source, key) ? TKC_SUCCESS : tkc_load_module(source, key);
    *module = tkc_find_module(source, key);
    pthread_mutex_unlock(&tkc_lock);
    return status;
}

/* Load the module if need be, and go on to choose an entry and launch it. */
static int tkc_serve(uint64_t key, tkc_call *call) {
    TKC_TRY(tkc_get_module(call->kernel->source, key, &call->module));
    call->gpu = call->module->limits;
    call->target = call->module->image->target;
    call->knows_gpu = true;
    return call->kernel->choose(call);
}

TKC_COLD static int tkc_load_late(const tkc_call *call, ptrdiff_t index) {
    pthread_mutex_lock(&tkc_lock);
    const int status = tkc_load_function(call->kernel->source, call->module, index);
    pthread_mutex_unlock(&tkc_lock);
    return status;
}

static inline int tkc_launch_entry(const tkc_call *call, const tkc_entry *entry,
                                   const unsigned *grid, void **arguments, bool follows) {
    const ptrdiff_t index = entry - call->kernel->source->entries;
    const tkc_driver *driver = TKC_DRIVER_COUNT == 1 ? tkc_drivers[0] : call->module->driver;
    void **function = &call->module->functions[index];
    if (driver->is_lazy && !__atomic_load_n(function, __ATOMIC_ACQUIRE))
        TKC_TRY(tkc_load_late(call, index));
    return driver->launch(call, entry, *function, grid, arguments, follows);
}

static int tkc_load_all(uint64_t key, tkc_call *call) {
    tkc_module *module;
    (void)call;
    for (int i = 0; i < TKC_SOURCE_COUNT; i++) {
        TKC_TRY(tkc_get_module(&tkc_sources[i], key, &module));
        pthread_mutex_lock(&tkc_lock);
        const int status = tkc_load_functions(&tkc_sources[i], module);
        pthread_mutex_unlock(&tkc_lock);
        TKC_TRY(status);
    }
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
        status = module->driver->unload(module);
    }
    pthread_mutex_unlock(&tkc_lock);
    return status;
}

static int tkc_load_library(void) {
    const tkc_driver *driver;
    TKC_TRY(tkc_get_driver(&driver));
    return driver->enter(NULL, tkc_load_all, NULL);
}

static int tkc_unload_library(void) {
    const tkc_driver *driver = tkc_started_driver();
    return driver ? driver->enter(NULL, tkc_unload_all, NULL) : TKC_SUCCESS;
}
