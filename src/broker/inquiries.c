#include "broker/inquiries.h"

#include "base/text.h"
#include "broker/revisions.h"
#include "broker/submission.h"
#include "os/clock.h"
#include "schedule/plan.h"
#include "schedule/standing.h"

enum {
    PIECE_BYTES = 64 << 10
};

enum call_outcome inquiries_list_consumers(struct call *call, struct slice params,
                                           struct error *error)
{
    return standings_describe(&call->broker->scheduler, msgpack_get_bytes(params, "consumer"),
                              &call->items, error);
}

/* A request needs no command to be planned. */
enum call_outcome inquiries_plan(struct call *call, struct slice params, struct error *error)
{
    struct slice request = msgpack_get(params, "request");
    struct job *job = job_create();
    if (!msgpack_get(request, "command").size)
        ARRAY_PUSH(&job->request.command, text_copy("plan"));
    bool ok = request_decode(&job->request, request, error) &&
              submission_attribute(call->broker, &call->principal, job, error) &&
              plan_describe(&call->broker->scheduler, job, clock_wall_ms(), &call->result, error);
    job_destroy(job);
    return ok ? CALL_ANSWERED : CALL_FAILED;
}

enum call_outcome inquiries_list_revisions(struct call *call, struct slice params,
                                           struct error *error)
{
    (void)params;
    (void)error;
    ARRAY_EACH (revision, &call->broker->options.revisions->all)
        revision_describe(revision, &call->items);
    return CALL_ANSWERED;
}

enum call_outcome inquiries_get_revision(struct call *call, struct slice params,
                                         struct error *error)
{
    const struct revision *revision = revisions_find(call->broker->options.revisions,
                                                     msgpack_get_bytes(params, "revision"), error);
    if (!revision)
        return CALL_FAILED;
    struct buffer answer = {0};
    msgpack_put_string(msgpack_field(revision_describe(revision, &answer), "text"),
                       buffer_slice(&revision->text));
    inquiries_answer_in_pieces(call, buffer_slice(&answer));
    buffer_free(&answer);
    return CALL_ANSWERED;
}

void inquiries_answer_in_pieces(struct call *call, struct slice answer)
{
    while (answer.size) {
        struct slice piece = {answer.data, answer.size < PIECE_BYTES ? answer.size : PIECE_BYTES};
        msgpack_put_binary(&call->items, piece);
        answer = slice_skip(answer, piece.size);
    }
}
