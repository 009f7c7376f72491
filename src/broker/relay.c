/* Passes a member's output from its agent to a caller, at the caller's pace. */
#include <inttypes.h>

#include "broker/jobs.h"
#include "broker/peer.h"
#include "broker/routes.h"

struct relay {
    struct call *call;
    struct journal_waiter waiter; /* orders to the agent, the launch among them, go out first */
    const struct machine *machine;
    struct buffer params;
    struct rpc_stream *upstream; /* NULL while waiting */
};

static struct call *destroy(struct relay *relay)
{
    struct call *call = relay->call;
    buffer_free(&relay->params);
    free(relay);
    return call;
}

static void on_item(void *context, struct slice item)
{
    struct relay *relay = context;
    relay->call->transport->send_item(relay->call, item);
}

static void on_ended(void *context, struct slice result, const struct error *error)
{
    (void)result;
    struct call *call = destroy(context);
    if (error)
        call_fail(call, error);
    else
        call_finish(call);
}

static void on_acknowledged(struct call *call, size_t bytes)
{
    struct relay *relay = call->deferral_state;
    rpc_grant(relay->upstream, bytes);
}

static void on_abandoned(struct call *call)
{
    struct relay *relay = call->deferral_state;
    if (relay->upstream)
        rpc_cancel(relay->upstream);
    else
        journal_forget(&relay->waiter);
    destroy(relay);
}

static void on_durable(struct journal_waiter *waiter, const struct error *error)
{
    static const struct rpc_stream_handlers handlers = {.item = on_item, .ended = on_ended};
    struct relay *relay = CONTAINER_OF(waiter, struct relay, waiter);
    struct rpc *agent = error ? NULL : peer_of_agent(relay->call->broker, relay->machine);
    if (agent) {
        relay->upstream =
            rpc_call(agent, "member.output", buffer_slice(&relay->params), &handlers, relay);
        return;
    }
    struct error away;
    error_set(&away, ERROR_UNAVAILABLE, "the output is on %s, whose agent is not connected",
              relay->machine->name);
    call_fail(destroy(relay), &away);
}

/* {id, rank, attempt, offset, follow} */
static enum call_outcome relay_output(struct call *call, struct slice params, struct error *error)
{
    static const struct call_deferral deferral = {on_acknowledged, on_abandoned};
    const struct job *job = jobs_named(call->broker, params, error);
    if (!job)
        return CALL_FAILED;
    struct slice rank = msgpack_get(params, "rank");
    struct member_id id = {job->id, job->attempt, rank.size ? msgpack_int(rank, -1) : 0};
    int64_t started = (int64_t)job->allocation.members.count;
    int64_t ranks = started > job->request.members ? started : job->request.members;
    if (id.rank < 0 || id.rank >= ranks)
        return error_invalid(error, "rank: write a number from 0 to %" PRId64, ranks - 1);
    if (id.rank >= started || msgpack_get_int(params, "attempt", job->attempt) != job->attempt)
        return CALL_ANSWERED;

    struct relay *relay = MEMORY_NEW(struct relay);
    *relay =
        (struct relay){call, {on_durable}, job->allocation.members.items[id.rank]->grant.machine};
    struct msgpack_open map = member_id_encode(id, &relay->params);
    msgpack_put_int(msgpack_field(map, "offset"), msgpack_get_int(params, "offset", 0));
    msgpack_put_bool(msgpack_field(map, "follow"), msgpack_get_flag(params, "follow"));
    call_defer(call, &deferral, relay);
    journal_await(call->broker->journal, &relay->waiter);
    return CALL_DEFERRED;
}

const struct route relay_routes[] = {
    {"jobs.output",
     PERMISSION_READ,
     relay_output,
     "GET",
     "jobs/{id}/logs",
     ROUTE_OUTPUT,
     {"rank", "follow"},
     ROUTE_OWNED},
    {0},
};
