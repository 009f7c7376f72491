#include "agent/members.h"

#include "agent/tail.h"
#include "exec/supervisor.h"

struct members {
    struct members_options options;
    struct supervisor *supervisor;
    struct tails tails;
};

static void on_ended(void *context, const struct member_report *report)
{
    struct members *members = context;
    tails_wake(&members->tails, report->id);
    members->options.ended(members->options.sink.context, report);
}

struct members *members_start(uv_loop_t *loop, const struct members_options *options,
                              struct error *error)
{
    struct members *members = MEMORY_NEW(struct members);
    members->options = *options;
    members->supervisor =
        supervisor_create(loop,
                          &(struct supervisor_options){options->state_dir, options->max_open_files,
                                                       on_ended, members},
                          error);
    if (!members->supervisor) {
        free(members);
        return NULL;
    }
    tails_init(&members->tails, loop, options->state_dir, members->supervisor);
    return members;
}

void members_stop(struct members *members)
{
    if (!members)
        return;
    supervisor_destroy(members->supervisor);
    free(members);
}

void members_serve(struct members *members, struct rpc_stream *stream, struct slice method,
                   struct slice params)
{
    struct member_id id = member_id_decode(params);
    if (slice_is(method, "member.output")) {
        tails_open(&members->tails, stream, params);
        return;
    }
    if (slice_is(method, "member.launch")) {
        supervisor_launch(members->supervisor, params);
    } else if (slice_is(method, "member.stop")) {
        supervisor_stop(members->supervisor, id, stop_mode_decode(params));
    } else if (slice_is(method, "member.forget")) {
        supervisor_forget(members->supervisor, id);
    } else {
        rpc_fail_unknown(stream, method);
        return;
    }
    rpc_reply(stream, (struct slice){0});
}

void members_list(const struct members *members, struct buffer *out)
{
    supervisor_list(members->supervisor, out);
}

void members_replay(struct members *members)
{
    (void)members;
}

void members_note_contact(struct members *members, int64_t sent_at_ms)
{
    (void)members;
    (void)sent_at_ms;
}
