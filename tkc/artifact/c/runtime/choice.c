/* ---- The choice of a driver ----
 * A thread's calls go to the driver that it has named, or else to the first that finds a device
 * for which every source has an image. The last is taken without asking, and gives its own errors.
 */

static const tkc_driver *const tkc_drivers[TKC_DRIVER_COUNT] = {TKC_DRIVERS};

static bool tkc_has_started[TKC_DRIVER_COUNT]; /* under the lock */
static const tkc_driver *tkc_chosen;           /* atomic */
static __thread const tkc_driver *tkc_named;

/* Its position, or -1. */
static int tkc_find_driver(int32_t id) {
    int position = TKC_DRIVER_COUNT - 1;
    while (position >= 0 && tkc_drivers[position]->id != id) position--;
    return position;
}

static const tkc_driver *tkc_driver_of(uint64_t key) {
    const int position = tkc_find_driver((int32_t)(key & 3));
    return tkc_drivers[position < 0 ? 0 : position];
}

/* NULL before one is named or chosen. A file with one driver calls it directly. */
static inline const tkc_driver *tkc_started_driver(void) {
    const tkc_driver *chosen = __atomic_load_n(&tkc_chosen, __ATOMIC_ACQUIRE);
    if (TKC_DRIVER_COUNT == 1) return chosen ? tkc_drivers[0] : NULL;
    return tkc_named ? tkc_named : chosen;
}

static int tkc_start_driver(int position) {
    pthread_mutex_lock(&tkc_lock);
    const int status = tkc_has_started[position] ? TKC_SUCCESS : tkc_drivers[position]->start();
    tkc_has_started[position] = status == TKC_SUCCESS;
    pthread_mutex_unlock(&tkc_lock);
    if (status == TKC_SUCCESS) return status;
    const tkc_text cause = tkc_message;
    return TKC_FAIL(status, "there is no usable %s (%s)", tkc_drivers[position]->device,
                    cause.data);
}

static int tkc_check_images(uint64_t key, tkc_call *call) {
    tkc_processor processor = {"", "", {0, 0, 0}, 0};
    const tkc_image *image;
    (void)call;
    TKC_TRY(tkc_driver_of(key)->describe(&processor));
    for (int i = 0; i < TKC_SOURCE_COUNT; i++)
        TKC_TRY(tkc_choose_image(&tkc_sources[i], &processor, &image));
    return TKC_SUCCESS;
}

TKC_COLD static int tkc_choose_driver(void) {
    const tkc_text last_failure = tkc_message;
    tkc_text causes = {""};
    for (int i = 0; i < TKC_DRIVER_COUNT; i++) {
        const tkc_driver *none = NULL;
        int status = tkc_start_driver(i);
        if (!status && i + 1 < TKC_DRIVER_COUNT)
            status = tkc_drivers[i]->enter(NULL, tkc_check_images, NULL);
        if (!status) {
            /* Of threads that choose at once, the first decides. */
            __atomic_compare_exchange_n(&tkc_chosen, &none, tkc_drivers[i], false,
                                        __ATOMIC_RELEASE, __ATOMIC_RELAXED);
            return tkc_message = last_failure, TKC_SUCCESS;
        }
        const tkc_text cause = tkc_message;
        TKC_SAY_ANEW("%s%s%s", causes.data, i ? ", and " : "", cause.data);
        causes = tkc_message;
    }
    return TKC_DEVICE_ERROR;
}

static inline int tkc_get_driver(const tkc_driver **driver) {
    if (!tkc_started_driver()) TKC_TRY(tkc_choose_driver());
    *driver = TKC_DRIVER_COUNT == 1 ? tkc_drivers[0] : tkc_started_driver();
    return TKC_SUCCESS;
}

static int tkc_tell_driver(int32_t *id) {
    const tkc_driver *driver;
    TKC_TRY(tkc_get_driver(&driver));
    if (id) *id = driver->id;
    return TKC_SUCCESS;
}

static int tkc_use_driver(int32_t id, void *queue) {
    static const char *const names[] = {"", "CUDA", "HIP", "OpenCL"};
    const int position = tkc_find_driver(id);
    if (id < TKC_CUDA || id > TKC_OPENCL)
        return TKC_FAIL(TKC_LAUNCH_ERROR, "%d names no driver", (int)id);
    if (position < 0)
        return TKC_FAIL(TKC_ARTIFACT_ERROR, "nothing was compiled that %s runs", names[id]);
    const tkc_driver *driver = tkc_drivers[position];
    if (queue && !driver->use)
        return TKC_FAIL(TKC_LAUNCH_ERROR, "%s has its own current device, so `queue` must be NULL",
                        names[id]);
    TKC_TRY(tkc_start_driver(position));
    if (driver->use) TKC_TRY(driver->use(queue));
    if (TKC_DRIVER_COUNT == 1) __atomic_store_n(&tkc_chosen, driver, __ATOMIC_RELEASE);
    return tkc_named = driver, TKC_SUCCESS;
}
