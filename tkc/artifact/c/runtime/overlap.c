/* ---- Overlap ----
 * Whether two tensors share memory, and whether one repeats an element. Both ask whether indices
 * times steps can add up to some distance. The search is that of tkc's runtime/overlap.py, which
 * explains it. Where it gives up, the tensors are admitted.
 */

enum { TKC_MOST_TRIES = 1000 };

typedef struct {
    tkc_int step, last; /* in bytes, and the greatest index */
} tkc_axis;

typedef struct {
    int count;
    tkc_axis axes[16]; /* the longest step first */
} tkc_axes;

/* The addresses from a tensor's lowest byte up to the end of its highest. */
typedef struct {
    tkc_int start, stop;
} tkc_span;

/* It is empty for a tensor that is, and for one that no memory could hold. */
static inline tkc_span tkc_span_of(const tkc_tensor *tensor) {
    const int64_t size = tkc_element_of(tensor->dtype)->bytes;
    const tkc_span empty = {0, 0};
    int64_t below = 0, above = 0; /* in elements */
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t reach;
        if (tensor->shape[axis] == 0) return empty;
        if (__builtin_mul_overflow(tensor->shape[axis] - 1, tensor->strides[axis], &reach))
            return empty;
        if (reach < 0 ? __builtin_add_overflow(below, reach, &below)
                      : __builtin_add_overflow(above, reach, &above))
            return empty;
    }
    const tkc_int address = (uintptr_t)tensor->data;
    const tkc_span span = {address + (tkc_int)below * size, address + (tkc_int)above * size + size};
    return span;
}

static void tkc_insert_axis(tkc_axes *list, tkc_int step, tkc_int last) {
    int position = list->count++;
    for (; position > 0; position--) {
        const tkc_axis *before = &list->axes[position - 1];
        if (before->step > step || (before->step == step && before->last >= last)) break;
        list->axes[position] = *before;
    }
    list->axes[position].step = step;
    list->axes[position].last = last;
}

static void tkc_insert_axes(tkc_axes *list, const tkc_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++) {
        const tkc_int step = (tkc_int)tensor->strides[axis] * tkc_element_of(tensor->dtype)->bytes;
        if (tensor->shape[axis] > 1 && step != 0)
            tkc_insert_axis(list, step < 0 ? -step : step, tensor->shape[axis] - 1);
    }
}

static tkc_int tkc_reach(const tkc_axis *axes, int count) {
    tkc_int reach = 0;
    for (int i = 0; i < count; i++) reach += axes[i].step * axes[i].last;
    return reach;
}

static tkc_int tkc_gcd(tkc_int a, tkc_int b) { return b ? tkc_gcd(b, a % b) : a; }

static bool tkc_search(const tkc_axis *axes, int count, tkc_int low, tkc_int high, int *tries) {
    tkc_int divisor = 0;
    if (low <= 0) return true;
    for (int i = 0; i < count; i++) divisor = tkc_gcd(axes[i].step, divisor);
    if (count == 0 || high - high % divisor < low) return false;
    const tkc_int step = axes->step, shortfall = tkc_max(low - tkc_reach(axes + 1, count - 1), 0);
    const tkc_int most = tkc_min(high / step, axes->last);
    for (tkc_int index = (shortfall + step - 1) / step; index <= most; index++) {
        if (++*tries > TKC_MOST_TRIES) return false;
        if (tkc_search(axes + 1, count - 1, low - index * step, high - index * step, tries))
            return true;
    }
    return false;
}

/* Whether some indices were found whose steps add up to between `low` and `high`. */
static bool tkc_can_sum(const tkc_axes *list, tkc_int low, tkc_int high) {
    tkc_axis merged[16]; /* axes with one step act as one longer axis */
    int count = 0, tries = 0;
    for (int i = 0; i < list->count; i++) {
        const tkc_axis *axis = &list->axes[i];
        if (count && merged[count - 1].step == axis->step) merged[count - 1].last += axis->last;
        else merged[count++] = *axis;
    }
    return tkc_search(merged, count, low, high, &tries);
}

/* Whether each axis steps over the whole of the next, as in most tensors. */
static bool tkc_is_nested(const tkc_tensor *tensor) {
    for (int axis = 1; axis < tensor->rank; axis++)
        if (tensor->strides[axis - 1] < (tkc_int)tensor->shape[axis] * tensor->strides[axis])
            return false;
    return tensor->strides[tensor->rank - 1] > 0;
}

/* Whether two indices give one element. */
TKC_HELPER bool tkc_repeats(const tkc_tensor *tensor) {
    tkc_axes own, differences;
    bool broadcasts = false;
    if (tkc_is_nested(tensor)) return false;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] == 0) return false;
        broadcasts |= tensor->shape[axis] > 1 && tensor->strides[axis] == 0;
    }
    if (broadcasts) return true;
    const tkc_span span = tkc_span_of(tensor);
    if (span.start == span.stop) return false;
    own.count = 0;
    tkc_insert_axes(&own, tensor);
    for (int i = 0; i < own.count; i++) {
        const tkc_axis *outer = &own.axes[i];
        const tkc_int distance = tkc_reach(outer + 1, own.count - i - 1) - outer->step;
        if (distance < 0) continue;
        differences.count = 0;
        tkc_insert_axis(&differences, outer->step, outer->last - 1);
        for (int inner = i + 1; inner < own.count; inner++)
            tkc_insert_axis(&differences, own.axes[inner].step, 2 * own.axes[inner].last);
        if (tkc_can_sum(&differences, distance, distance)) return true;
    }
    return false;
}

static bool tkc_are_one_array(const tkc_tensor *a, const tkc_tensor *b) {
    if (a->data != b->data || a->dtype != b->dtype || a->rank != b->rank) return false;
    for (int axis = 0; axis < a->rank; axis++) {
        if (a->shape[axis] != b->shape[axis]) return false;
        if (a->shape[axis] != 1 && a->strides[axis] != b->strides[axis]) return false;
    }
    return true;
}

TKC_HELPER bool tkc_share_memory(const tkc_tensor *a, const tkc_tensor *b) {
    const tkc_span first = tkc_span_of(a), second = tkc_span_of(b);
    tkc_axes both;
    if (tkc_max(first.start, second.start) >= tkc_min(first.stop, second.stop)) return false;
    both.count = 0;
    tkc_insert_axes(&both, a);
    tkc_insert_axes(&both, b);
    const tkc_int distance = second.stop - 1 - first.start;
    const int sizes = tkc_element_of(a->dtype)->bytes + tkc_element_of(b->dtype)->bytes;
    return tkc_can_sum(&both, distance - (sizes - 2), distance);
}

/* Whether they share a byte, without being one array. */
TKC_HELPER bool tkc_overlap_in_part(const tkc_tensor *a, const tkc_tensor *b) {
    return !tkc_are_one_array(a, b) && tkc_share_memory(a, b);
}
