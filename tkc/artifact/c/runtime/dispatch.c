/* ---- The step `Choose` ---- */

typedef struct {
    int entry; /* among those of the file */
    bool is_excuse;
    bool (*applies)(tkc_call *);
    tkc_steps *steps;
} tkc_candidate;

static bool tkc_applies(tkc_call *call, const tkc_candidate *candidate) {
    call->entry = &tkc_file.entries[candidate->entry];
    return candidate->applies(call);
}

/* Each candidate has failed a `require`. List those, each once. */
__attribute__((cold)) static int tkc_explain(tkc_call *call, const tkc_candidate *all, int count) {
    int listed = 0;
    tkc_message.data[0] = 0;
    for (int i = 0; i < count; i++) {
        const tkc_text before = tkc_message;
        tkc_say("%s", listed ? ", or " : "");
        const char *added = strchr(tkc_message.data, 0);
        if (!tkc_applies(call, &all[i])) call->unmet(call);
        if (strstr(before.data, added)) tkc_message = before;
        else listed++;
    }
    const tkc_text list = tkc_message;
    return TKC_REFUSE(call, listed == 1 ? TKC_REQUIRED : TKC_NO_VARIANT, list.data);
}

TKC_HELPER int tkc_choose(tkc_call *call, const tkc_candidate *all, int count) {
    for (int i = 0; i < count; i++) {
        const bool applies = tkc_applies(call, &all[i]);
        TKC_TRY(tkc_check_defined(call));
        if (applies) return call->module || all[i].is_excuse ? all[i].steps(call) : TKC_SUCCESS;
    }
    return tkc_explain(call, all, count);
}

/* Refuse what no GPU would admit, which can be told without asking for one. */
static int tkc_check_any_gpu(tkc_call *call) {
    const tkc_text last_failure = tkc_message;
    if (call->kernel->asks_gpu) return TKC_SUCCESS;
    for (int i = tkc_file.image_count - 1; i >= 0; i--) {
        const tkc_limits any = {tkc_file.images[i].sm, 1, INT32_MAX};
        call->gpu = any;
        call->undefined = NULL;
        if (!call->kernel->choose(call)) return tkc_message = last_failure, TKC_SUCCESS;
    }
    return TKC_LAUNCH_ERROR;
}
