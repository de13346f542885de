/* ---- Messages ----
 * The launch plan words them. One that is too long is cut.
 */

#define TKC_TRY(step) do { const int failed = (step); if (failed) return failed; } while (0)

typedef struct {
    char data[1024];
} tkc_text;

static __thread tkc_text tkc_message;

/* Add to the thread's message. */
__attribute__((cold, format(printf, 1, 2))) static int tkc_say(const char *format, ...) {
    const size_t length = strlen(tkc_message.data);
    va_list values;
    va_start(values, format);
    vsnprintf(tkc_message.data + length, sizeof tkc_message.data - length, format, values);
    va_end(values);
    return TKC_LAUNCH_ERROR;
}

TKC_COLD static void tkc_say_subject(const tkc_call *call) {
    tkc_message.data[0] = 0;
    tkc_say("cannot launch `%s`: ", (call->site ? call->op : call->kernel)->name);
    if (call->site) tkc_say("at %s: `%s`: ", call->site->place, call->kernel->name);
}

/* Start a message, and give its status. A refusal is about a kernel's arguments. */
#define TKC_SAY_ANEW(...) (tkc_message.data[0] = 0, tkc_say(__VA_ARGS__))
#define TKC_FAIL(status, ...) (TKC_SAY_ANEW(__VA_ARGS__), status)
#define TKC_REFUSE(call, ...) (tkc_say_subject(call), tkc_say(__VA_ARGS__))

TKC_ROUTINE void tkc_say_integer(tkc_int value) {
    char digits[41] = "", *first = &digits[40];
    for (tkc_int rest = value; rest || !*first; rest /= 10)
        *--first = (char)('0' + abs((int)(rest % 10)));
    tkc_say("%s%s", value < 0 ? "-" : "", first);
}

TKC_ROUTINE void tkc_say_list(const char *what, const int64_t *values, int count) {
    tkc_say("the %s [", what);
    for (int i = 0; i < count; i++) tkc_say("%s%" PRId64, i ? ", " : "", values[i]);
    tkc_say("]");
}

TKC_ROUTINE void tkc_say_shape(const tkc_tensor *tensor) {
    if (tensor->rank < 0 || tensor->rank > 8) tkc_say("rank %d", (int)tensor->rank);
    else tkc_say_list("shape", tensor->shape, tensor->rank);
}

TKC_ROUTINE int tkc_say_repetition(const tkc_tensor *tensor, const int64_t *strides) {
    for (int axis = 0; axis < tensor->rank; axis++)
        if (strides[axis] == 0) return tkc_say("stride 0 on axis %d", axis);
    tkc_say_shape(tensor);
    tkc_say(" and ");
    return tkc_say_list("strides", strides, tensor->rank), TKC_LAUNCH_ERROR;
}
