#include "gateway/failure.h"

#include <errno.h>

#include "gateway/answer.h"

enum failure failure_to_connect(int cause)
{
    bool ours = cause == EMFILE || cause == ENFILE || cause == ENOBUFS || cause == ENOMEM ||
                cause == ENOSPC || cause == EADDRNOTAVAIL;
    return ours ? FAILURE_SHORTAGE : FAILURE_UNREACHED;
}

void failure_answer(struct outlet *outlet, enum failure failure, const char *instance,
                    bool is_cut_short)
{
    static const struct {
        enum answer_problem problem;
        const char *what;
    } endings[] = {
        [FAILURE_SHORTAGE] = {ANSWER_OVERLOADED,
                              "is out of reach while the gateway is short of descriptors or ports"},
        [FAILURE_UNREACHED] = {ANSWER_NO_INSTANCE, "cannot be reached"},
        [FAILURE_DROPPED] = {ANSWER_BROKEN_INSTANCE, "closed the connection without a reply"},
        [FAILURE_GARBLED] = {ANSWER_BROKEN_INSTANCE, "sent a reply that is not valid HTTP"},
        [FAILURE_WITHDRAWN] = {ANSWER_NO_INSTANCE, "has gone out of service"},
        [FAILURE_PREFILL_UNAVAILABLE] = {ANSWER_NO_INSTANCE, "is busy or out of reach"},
        [FAILURE_PREFILL_BROKEN] = {ANSWER_BROKEN_INSTANCE, "failed to prefill"},
    };
    answer_problem(outlet, endings[failure].problem, "the instance '%s' %s, and %s", instance,
                   endings[failure].what,
                   is_cut_short ? "others failed on this request too" : "no other is left to try");
}
