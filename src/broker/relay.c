/* Passes a call about a member on to its agent, and the answer back at the caller's pace. */
#include "broker/relay.h"

#include <inttypes.h>

#include "base/text.h"
#include "broker/jobs.h"
#include "broker/kubernetes.h"
#include "broker/overflow.h"
#include "broker/peer.h"
#include "broker/routes.h"
#include "schedule/trip.h"

struct relay {
    struct call *call;
    struct journal_waiter waiter; /* orders to the agent, the launch among them, go out first */
    char *host;                   /* or the peer cluster */
    const char *method;
    bool may_miss; /* if the agent is away, the answer is empty */
    bool is_abroad;
    struct buffer params;
    struct rpc_stream *upstream; /* NULL while waiting */
};

static struct call *destroy(struct relay *relay)
{
    struct call *call = relay->call;
    buffer_free(&relay->params);
    free(relay->host);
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
    struct call *call = destroy(context);
    if (!msgpack_is(result, MSGPACK_NIL))
        buffer_append_slice(&call->result, result);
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
    const struct broker *broker = relay->call->broker;
    const struct peer *agent = map_get(&broker->agents, slice_of(relay->host));
    struct rpc *rpc = relay->is_abroad ? overflow_rpc(broker, relay->host)
                      : agent          ? agent->rpc
                                       : NULL;
    if (rpc && !error) {
        relay->upstream =
            rpc_call(rpc, relay->method, buffer_slice(&relay->params), &handlers, relay);
        return;
    }
    struct error away;
    error_set(&away, ERROR_UNAVAILABLE, "the member is %s %s, %s", relay->is_abroad ? "at" : "on",
              relay->host,
              relay->is_abroad ? "which is out of reach" : "whose agent is not connected");
    on_ended(relay, (struct slice){0}, relay->may_miss && !error ? NULL : &away);
}

/* Of the caller's parameters, the agent gets those that `keys` names. */
static struct relay *create(struct call *call, const struct job *job, struct member_id id,
                            const char *method, struct slice params, const char *const *keys)
{
    struct relay *relay = MEMORY_NEW(struct relay);
    *relay = (struct relay){
        call, {on_durable}, text_copy(job_host_of(job, id.attempt, id.rank)), method};
    struct msgpack_open map = member_id_encode(id, &relay->params);
    for (; *keys; keys++) {
        struct slice value = msgpack_get(params, *keys);
        if (value.size)
            buffer_append_slice(msgpack_field(map, *keys), value);
    }
    return relay;
}

static enum call_outcome start(struct relay *relay)
{
    static const struct call_deferral deferral = {on_acknowledged, on_abandoned};
    call_defer(relay->call, &deferral, relay);
    journal_await(relay->call->broker->journal, &relay->waiter);
    return CALL_DEFERRED;
}

static int64_t number_of(struct slice params, const char *key, int64_t fallback)
{
    struct slice value = msgpack_get(params, key);
    return value.size ? msgpack_int(value, -1) : fallback;
}

/* The member need not have started. */
static bool name_member(const struct job *job, struct slice params, struct member_id *id,
                        struct error *error)
{
    *id = (struct member_id){job->id, number_of(params, "attempt", job->attempt),
                             number_of(params, "rank", 0)};
    if (id->attempt < 0 || id->attempt > job->attempt)
        return job->attempt ? error_invalid(error, "attempt: write a number from 1 to %" PRId64,
                                            job->attempt)
                            : error_invalid(error, "attempt: the job has not started");
    if (id->attempt && id->attempt < job->attempt && !job_host_of(job, id->attempt, 0) &&
        !msgpack_get_flag(params, "follow"))
        return error_set(error, ERROR_NOT_FOUND,
                         "attempt: the job no longer knows where attempt %" PRId64 " ran",
                         id->attempt);
    int64_t started = (int64_t)job->allocation.members.count;
    int64_t ranks = started > job->request.members ? started : job->request.members;
    return (id->rank >= 0 && id->rank < ranks) || job_host_of(job, id->attempt, id->rank) ||
           error_invalid(error, "rank: write a number from 0 to %" PRId64, ranks - 1);
}

/* NULL unless the member was on a node. */
static const struct machine *node_of(const struct broker *broker, const struct job *job,
                                     struct member_id id)
{
    struct entity host;
    const struct machine *machine =
        ontology_find(broker->ontology, ENTITY_HOST,
                      slice_of(job_host_of(job, id.attempt, id.rank)), &host)
            ? fleet_machine(&broker->scheduler.fleet, host.row)
            : NULL;
    return machine && machine->node ? machine : NULL;
}

/* The peer counts attempts from its own first. */
static enum call_outcome relay_abroad(struct call *call, const struct job *job, struct slice params,
                                      int64_t attempt)
{
    struct relay *relay = MEMORY_NEW(struct relay);
    *relay = (struct relay){
        call, {on_durable}, text_copy(trip_peer(job)), "peer.output", .is_abroad = true};
    struct msgpack_open map = msgpack_begin_map(&relay->params);
    overflow_put_key(job, msgpack_field(map, "key"));
    msgpack_put_int(msgpack_field(map, "attempt"), attempt - job->attempt);
    msgpack_put_int(msgpack_field(map, "rank"), number_of(params, "rank", 0));
    msgpack_put_int(msgpack_field(map, "offset"), msgpack_get_int(params, "offset", 0));
    msgpack_put_bool(msgpack_field(map, "follow"), msgpack_get_flag(params, "follow"));
    return start(relay);
}

/* One who follows a job must not wait for a host that the job has left behind. */
enum call_outcome relay_output_of(struct call *call, const struct job *job, struct slice params,
                                  struct error *error)
{
    int64_t attempt = number_of(params, "attempt", trip_shown_attempt(job));
    if (attempt > job->attempt && trip_shown_attempt(job) > job->attempt)
        return relay_abroad(call, job, params, attempt);
    struct member_id id;
    if (!name_member(job, params, &id, error))
        return CALL_FAILED;
    if (!job_host_of(job, id.attempt, id.rank))
        return CALL_ANSWERED;
    if (job->guest.role)
        return error_invalid(error,
                             "job %" PRId64 " stands for %s in Kubernetes; use `kubectl logs`",
                             job->id, job->request.name);
    const struct machine *node = node_of(call->broker, job, id);
    if (node)
        return kubernetes_relay_log(call,
                                    (struct log_reader){id, node,
                                                        msgpack_get_int(params, "offset", 0),
                                                        msgpack_get_flag(params, "follow")},
                                    error);
    bool is_past = id.attempt < job->attempt;
    /* Its agent has yet to hear of it, and would say that its output is gone. */
    if (!is_past && clusters_awaits_address(call->broker->clusters, job))
        return msgpack_get_flag(params, "follow")
                   ? error_set(error, ERROR_UNAVAILABLE, "rank 0's pod has no address yet")
                   : CALL_ANSWERED;
    struct relay *relay = create(call, job, id, "member.output", params,
                                 (const char *[]){"offset", is_past ? NULL : "follow", NULL});
    relay->may_miss = is_past && msgpack_get_flag(params, "follow");
    return start(relay);
}

static enum call_outcome relay_output(struct call *call, struct slice params, struct error *error)
{
    const struct job *job = jobs_named(call->broker, params, error);
    return job ? relay_output_of(call, job, params, error) : CALL_FAILED;
}

static const struct job *name_running_member(struct call *call, struct slice params,
                                             struct member_id *id, struct error *error)
{
    const struct job *job = jobs_named(call->broker, params, error);
    if (job && trip_peer(job) && !job_has_ended(job)) {
        error_invalid(error,
                      "job %" PRId64 " has overflowed to %s; `tutti why %" PRId64
                      "` gives its id there",
                      job->id, trip_peer(job), job->id);
        return NULL;
    }
    if (!job || !name_member(job, params, id, error))
        return NULL;
    if (!job_is_active(job))
        error_set(error, ERROR_NOT_FOUND, "job %" PRId64 " is %s, not running", job->id,
                  job_state_name(job->state));
    else if (id->attempt != job->attempt || !job_host_of(job, id->attempt, id->rank))
        error_set(error, ERROR_NOT_FOUND, "that member of job %" PRId64 " is not running", job->id);
    else if (job_is_swapped(job))
        error_set(error, ERROR_NOT_FOUND,
                  "job %" PRId64 " is swapped out; `tutti why %" PRId64 "` says when it comes back",
                  job->id, job->id);
    else if (node_of(call->broker, job, *id))
        error_invalid(error, "that member of job %" PRId64 " is a pod; use `kubectl exec`",
                      job->id);
    else
        return job;
    return NULL;
}

/* {id, rank, exec_key, command, rows, columns, term}; see agent/visits.h. Arguments may hold
 * secrets, so the audit log gets only the program. */
static enum call_outcome relay_exec(struct call *call, struct slice params, struct error *error)
{
    struct member_id id;
    const struct job *job = name_running_member(call, params, &id, error);
    if (!job)
        return CALL_FAILED;
    struct slice command = msgpack_get(params, "command");
    if (!msgpack_is(command, MSGPACK_ARRAY))
        return error_invalid(error, "command: write a list of strings, or [] for a shell");
    struct slice words = msgpack_items(command);
    struct slice program;
    call_describe(call, "job %" PRId64 " rank %" PRId64 ": %s", id.job, id.rank,
                  msgpack_take(&words, &program) ? TEXT_SHOWN(msgpack_bytes(program)) : "a shell");
    return start(create(call, job, id, "member.exec", params,
                        (const char *[]){"exec_key", "command", "rows", "columns", "term", NULL}));
}

/* {id, rank, offset, bytes, is_last, rows, columns}, with an `exec_key` or else the submission's
 * `key`. Keystrokes are not audited, so not even an admin may type into another's command. */
static enum call_outcome relay_input(struct call *call, struct slice params, struct error *error)
{
    struct member_id id;
    const struct job *job = name_running_member(call, params, &id, error);
    if (!job)
        return CALL_FAILED;
    if (!msgpack_get_bytes(params, "exec_key").size &&
        !(job->submission_key && slice_is(msgpack_get_bytes(params, "key"), job->submission_key)))
        return error_invalid(error, "key: only the command that submitted a job can give it input");
    return start(create(
        call, job, id, "member.input", params,
        (const char *[]){"exec_key", "offset", "bytes", "is_last", "rows", "columns", NULL}));
}

const struct route relay_routes[] = {
    {"jobs.output",
     PERMISSION_READ,
     relay_output,
     "GET",
     "jobs/{id}/logs",
     ROUTE_OUTPUT,
     {"rank", "attempt", "follow"},
     ROUTE_OWNED},
    {"jobs.exec", PERMISSION_SUBMIT, relay_exec, .flags = ROUTE_OWNED | ROUTE_AUDITED},
    {"jobs.input", PERMISSION_SUBMIT, relay_input, .flags = ROUTE_OWNED},
    {0},
};
