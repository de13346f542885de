/* ---- The step `Choose` ---- */

typedef struct {
    int entry; /* among those of its source */
    bool is_excuse;
    int64_t (*cost)(tkc_call *); /* or NULL */
    bool (*applies)(tkc_call *);
    tkc_steps *steps;
} tkc_candidate;

static bool tkc_applies(tkc_call *call, const tkc_candidate *candidate) {
    call->entry = &call->kernel->source->entries[candidate->entry];
    return candidate->applies(call);
}

/* Each candidate has failed a `require`. List those, each once. */
TKC_COLD static int tkc_explain(tkc_call *call, const tkc_candidate *all, int count) {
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

/* Of the candidates that have costs, the one to try after `last`. Equals keep their order. */
static const tkc_candidate *tkc_next_cheapest(
    tkc_call *call, const tkc_candidate *all, int count, const tkc_candidate *last
) {
    const int64_t tried = last && last->cost ? last->cost(call) : INT64_MIN;
    const tkc_candidate *next = NULL;
    int64_t cost = 0, least = 0;
    for (const tkc_candidate *each = all; each < all + count; each++) {
        if (!each->cost) continue;
        if (each == all || each->cost != each[-1].cost) cost = each->cost(call);
        const bool is_untried = !last || cost > tried || (cost == tried && each > last);
        if (is_untried && (!next || cost < least)) next = each, least = cost;
    }
    return next;
}

TKC_HELPER int tkc_choose(tkc_call *call, const tkc_candidate *all, int count) {
    const tkc_candidate *next = NULL;
    for (int i = 0; i < count; i++) {
        next = all[i].cost ? tkc_next_cheapest(call, all, count, next) : &all[i];
        const bool applies = tkc_applies(call, next);
        TKC_TRY(tkc_check_defined(call));
        if (applies) return call->knows_gpu || next->is_excuse ? next->steps(call) : TKC_SUCCESS;
    }
    return tkc_explain(call, all, count);
}

/* Refuse what no GPU would admit, which can be told without asking for one. */
static int tkc_check_any_gpu(tkc_call *call) {
    const tkc_source *source = call->kernel->source;
    const tkc_text last_failure = tkc_message;
    if (call->kernel->asks_gpu) return TKC_SUCCESS;
    for (int i = source->image_count - 1; i >= 0; i--) {
        const tkc_target any = {source->images[i].sm, 1, INT32_MAX};
        call->gpu = any;
        call->target = source->images[i].target;
        call->undefined = NULL;
        if (!call->kernel->choose(call)) return tkc_message = last_failure, TKC_SUCCESS;
    }
    return TKC_LAUNCH_ERROR;
}
