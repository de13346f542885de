/* ---- Drivers ----
 * What the runtime asks of a vendor's driver. A file holds only those that its images need. Each
 * is opened at first use, so a program links and starts without it.
 */

/* What one source has become in one context. */
typedef struct tkc_module {
    struct tkc_module *next;
    uint64_t key; /* atomic; see `tkc_key`. It is 0 while nothing is loaded. */
    const struct tkc_driver *driver;
    const tkc_image *image;
    void *handle;
    tkc_target limits;
    int driver_version;
    void *functions[TKC_MOST_FUNCTIONS]; /* atomic; NULL until loaded */
} tkc_module;

typedef int tkc_action(uint64_t key, tkc_call *call);

/* `start` and the loading and unloading hold `tkc_lock`. All after `enter` run inside it. */
typedef struct tkc_driver {
    int32_t id;
    const char *device; /* what messages call one */
    bool is_lazy;       /* a function takes so long to load that it waits for its first launch */
    int (*start)(void);
    /* Have this thread's calls go where `queue` is. A driver with no such thing leaves it NULL. */
    int (*use)(void *queue);
    /* Act in the context that a call on `stream` goes to. `call` may be NULL. */
    int (*enter)(void *stream, tkc_action *action, tkc_call *call);
    int (*describe)(tkc_processor *processor);
    int (*load)(tkc_module *module); /* sets its `handle`, from its `image` */
    int (*load_function)(const tkc_module *module, const tkc_entry *entry, void **function);
    int (*unload)(const tkc_module *module);
    /* With `follows`, the launch before it is of the same op, and the two may overlap. */
    int (*launch)(const tkc_call *call, const tkc_entry *entry, void *function,
                  const unsigned *grid, void **arguments, bool follows);
} tkc_driver;

/* A launch of a loaded function does not take it. */
static pthread_mutex_t tkc_lock = PTHREAD_MUTEX_INITIALIZER;

/* Tells a context from all others, of any driver. It is never 0. */
static uint64_t tkc_key(int32_t driver, uint64_t context) {
    return context << 2 | (uint64_t)driver;
}

/* A driver lists its functions as `X(result, name, parameters)`, for these. */
#define TKC_DECLARE(result, name, parameters) result(*name) parameters;
#define TKC_FIND(table, name, release) \
    TKC_TRY(tkc_find_function(library, #name, &table.name, release));

static int tkc_find_function(void *library, const char *name, void *function, const char *release) {
    void *found = dlsym(library, name);
    if (!found)
        return TKC_FAIL(TKC_DEVICE_ERROR, "the driver has no `%s`; it must be %s or later", name,
                        release);
    memcpy(function, &found, sizeof found); /* ISO C has no cast from data to a function */
    return TKC_SUCCESS;
}
