/* Run one wave, by calling the emulator's translation of each instruction in turn. */

#include <setjmp.h>
#include <signal.h>
#include <stdint.h>

enum { PC = 256 }; /* among the emulator's scalar registers */
enum outcome { ENDED, AT_BARRIER, UNTRANSLATED, STILL_RUNNING, BAD_ADDRESS };

/* It says whether the wave has come to a barrier. */
typedef int instruction(void *const *buffers);

static sigjmp_buf escape;
static struct sigaction usual;

static void on_fault(int signal) { siglongjmp(escape, 1); }

void catch_faults(void) {
    struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_NODEFER};
    sigaction(SIGSEGV, &action, &usual);
}

void release_faults(void) { sigaction(SIGSEGV, &usual, 0); }

/* `table` has an entry for each of the `words` of the code at `base`. */
enum outcome run(void *const *buffers, instruction **table, uint64_t base, uint64_t words,
                 long *steps) {
    if (sigsetjmp(escape, 0)) return BAD_ADDRESS;
    const volatile uint64_t *pc = (uint64_t *)((uint32_t *)buffers[0] + PC);
    while (--*steps > 0) {
        if (*pc == UINT64_MAX) return ENDED;
        uint64_t word = (*pc - base) / 4;
        if (word >= words) return BAD_ADDRESS;
        if (!table[word]) return UNTRANSLATED;
        if (table[word](buffers)) return AT_BARRIER;
    }
    return STILL_RUNNING;
}
