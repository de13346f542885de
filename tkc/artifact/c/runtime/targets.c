/* ---- Targets ----
 * Which of a source's images serves a processor: a driver's, or one that the thread has stated.
 */

typedef struct {
    char name[256];
    char arch[32];      /* a target's name. NVIDIA's GPUs have only `limits.sm`, and others 0. */
    tkc_target limits;
    int driver_version; /* as `least_driver` counts */
} tkc_processor;

static __thread tkc_target tkc_stated; /* its `sm` is 0 if there is none */

static bool tkc_runs_on(const tkc_source *source, const tkc_image *image, const tkc_processor *on) {
    const int sm = on->limits.sm;
    if (!image->sm) return !strcmp(source->targets[image->target], on->arch);
    return sm >= image->sm && (image->runs_on >> tkc_min(sm - image->sm, 63) & 1);
}

/* Say why there is no image for it. */
TKC_COLD static int tkc_refuse_processor(const tkc_source *source, const tkc_processor *processor) {
    const tkc_image *too_new = NULL;
    const int driver = processor->driver_version;
    char arch[16];
    for (int i = 0; i < source->image_count; i++) {
        const tkc_image *image = &source->images[i];
        if (!tkc_runs_on(source, image, processor)) continue;
        if (!too_new || image->least_driver < too_new->least_driver) too_new = image;
    }
    if (too_new)
        return TKC_FAIL(TKC_DEVICE_ERROR, TKC_OLD_DRIVER, driver / 1000, driver % 1000 / 10,
                        too_new->name, source->name, too_new->least_driver / 1000,
                        too_new->least_driver % 1000 / 10, driver / 1000);
    snprintf(arch, sizeof arch, "sm_%d", (int)processor->limits.sm);
    TKC_SAY_ANEW(TKC_NO_BINARY, source->name, processor->name,
                 processor->limits.sm ? arch : processor->arch);
    for (int i = 0; i < source->image_count; i++)
        tkc_say("%s%s", i ? ", " : "", source->images[i].name);
    return TKC_ARTIFACT_ERROR;
}

/* The first that runs and whose entries all fit shared memory, or else the one that needs least. */
static int tkc_choose_image(const tkc_source *source, const tkc_processor *processor,
                            const tkc_image **chosen) {
    const int shared_bytes = processor->limits.shared_bytes;
    const tkc_image *best = NULL;
    for (int i = 0; i < source->image_count; i++) {
        const tkc_image *image = &source->images[i];
        const bool is_too_new = image->least_driver > processor->driver_version;
        if (is_too_new || !tkc_runs_on(source, image, processor)) continue;
        if (!best || best->shared_bytes > tkc_max(image->shared_bytes, shared_bytes)) best = image;
    }
    *chosen = best;
    return best ? TKC_SUCCESS : tkc_refuse_processor(source, processor);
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
    const tkc_processor stated = {"stated target", "", tkc_stated, INT32_MAX};
    const tkc_image *image;
    TKC_TRY(tkc_choose_image(call->kernel->source, &stated, &image));
    call->gpu = tkc_stated;
    call->target = image->target;
    call->knows_gpu = true;
    return call->kernel->choose(call);
}
