#include "request/signals.h"

#include <signal.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"

#define NAMED(signal) [signal] = #signal

static const char *const names[] = {
    NAMED(SIGHUP),  NAMED(SIGINT),  NAMED(SIGQUIT), NAMED(SIGILL),   NAMED(SIGTRAP),
    NAMED(SIGABRT), NAMED(SIGBUS),  NAMED(SIGFPE),  NAMED(SIGKILL),  NAMED(SIGUSR1),
    NAMED(SIGSEGV), NAMED(SIGUSR2), NAMED(SIGPIPE), NAMED(SIGALRM),  NAMED(SIGTERM),
    NAMED(SIGURG),  NAMED(SIGXCPU), NAMED(SIGXFSZ), NAMED(SIGWINCH),
};

const char *signals_name(int64_t number)
{
    return number > 0 && (size_t)number < COUNT_OF(names) ? names[number] : NULL;
}

bool signals_parse(struct slice text, int64_t *number, struct error *error)
{
    text = slice_trim(text);
    for (int64_t i = 0; (size_t)i < COUNT_OF(names); i++) {
        if (names[i] &&
            (slice_is_any_case(text, names[i]) || slice_is_any_case(text, names[i] + 3))) {
            *number = i;
            return true;
        }
    }
    if (units_parse_integer(text, 1, INT8_MAX, number, error) && signals_name(*number))
        return true;
    return error_invalid(error, "'%s' is not a signal that stops a job; try TERM, INT or USR1",
                         TEXT_SHOWN(text));
}
