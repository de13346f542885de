/* ---- Targets ----
 * Which of a source's images serves a GPU: the driver's, or one that the thread has stated.
 */

static __thread tkc_target tkc_stated; /* its `sm` is 0 if there is none */

static bool tkc_runs_on(const tkc_image *image, int sm) {
    return sm >= image->sm && (image->runs_on >> tkc_min(sm - image->sm, 63) & 1);
}

/* The first that runs and whose entries all fit shared memory, or else the one that needs least. */
static const tkc_image *tkc_best_image(const tkc_source *source, tkc_target gpu, int driver) {
    const tkc_image *best = NULL;
    for (int i = 0; i < source->image_count; i++) {
        const tkc_image *image = &source->images[i];
        if (!tkc_runs_on(image, gpu.sm) || image->least_driver > driver) continue;
        if (!best || best->shared_bytes > tkc_max(image->shared_bytes, gpu.shared_bytes))
            best = image;
    }
    return best;
}

/* Say why there is no best image. */
static int tkc_refuse_gpu(const tkc_source *source, const char *name, int sm, int driver) {
    const tkc_image *too_new = NULL;
    for (int i = 0; i < source->image_count; i++) {
        const tkc_image *image = &source->images[i];
        if (tkc_runs_on(image, sm) && (!too_new || image->least_driver < too_new->least_driver))
            too_new = image;
    }
    if (too_new)
        return TKC_FAIL(TKC_DEVICE_ERROR, TKC_OLD_DRIVER, driver / 1000, driver % 1000 / 10,
                        too_new->name, source->name, too_new->least_driver / 1000,
                        too_new->least_driver % 1000 / 10, driver / 1000);
    char arch[16];
    snprintf(arch, sizeof arch, "sm_%d", sm);
    TKC_SAY_ANEW(TKC_NO_BINARY, source->name, name, arch);
    for (int i = 0; i < source->image_count; i++)
        tkc_say("%s%s", i ? ", " : "", source->images[i].name);
    return TKC_ARTIFACT_ERROR;
}

static int tkc_state_target(const tkc_target *target) {
    if (!target) return tkc_stated.sm = 0, TKC_SUCCESS;
    if (target->sm <= 0 || target->num_sms <= 0 || target->shared_bytes <= 0)
        return TKC_FAIL(TKC_LAUNCH_ERROR, "a target's `sm`, `num_sms` and `shared_bytes` must be "
                        "positive, but are %d, %d and %d", (int)target->sm, (int)target->num_sms,
                        (int)target->shared_bytes);
    return tkc_stated = *target, TKC_SUCCESS;
}

/* Its driver is taken to be new enough. */
static int tkc_plan_for_stated(tkc_call *call) {
    const tkc_source *source = call->kernel->source;
    const tkc_image *image = tkc_best_image(source, tkc_stated, INT32_MAX);
    if (!image) return tkc_refuse_gpu(source, "stated target", tkc_stated.sm, INT32_MAX);
    call->gpu = tkc_stated;
    call->target = image->target;
    call->knows_gpu = true;
    return call->kernel->choose(call);
}
