#include "cli/job_view.h"

#include "cli/print.h"
#include "wire/msgpack.h"

bool job_view_is(struct slice job, const char *state)
{
    return slice_is(msgpack_get_bytes(job, "state"), state);
}

bool job_view_is_array(struct slice job)
{
    return slice_starts_with(msgpack_get_bytes(job, "id"), "a");
}

bool job_view_has_ended(struct slice job)
{
    return !msgpack_is(msgpack_get(job, "ended_at"), MSGPACK_NIL);
}

void job_view_explain(struct slice job, struct buffer *out)
{
    struct slice id = msgpack_get_bytes(job, "id");
    struct slice state = msgpack_get_bytes(job, "state");
    struct slice reason = msgpack_get_bytes(job, "reason");
    const char *verb = job_view_is(job, "failed")                             ? ""
                       : job_view_has_ended(job) && !job_view_is(job, "done") ? "was "
                                                                              : "is ";
    if (msgpack_get_flag(job, "swapped")) /* which its reason begins with */
        state = (struct slice){""};
    buffer_printf(out, "%s %.*s %s%.*s%s%.*s", job_view_is_array(job) ? "array" : "job",
                  SLICE_ARGS(id), verb, SLICE_ARGS(state), state.size && reason.size ? ": " : "",
                  SLICE_ARGS(reason));
}

void job_view_notice(struct slice job)
{
    struct buffer sentence = {0};
    job_view_explain(job, &sentence);
    print_notice("%s", buffer_text(&sentence));
    buffer_free(&sentence);
}
