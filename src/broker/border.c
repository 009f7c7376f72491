#include "broker/border.h"

#include <inttypes.h>

#include "auth/passport.h"
#include "base/text.h"
#include "broker/commons.h"
#include "broker/far_sessions.h"
#include "broker/jobs.h"
#include "broker/overflow.h"
#include "broker/relay.h"
#include "broker/routes.h"
#include "broker/step.h"
#include "broker/subject.h"
#include "broker/submission.h"
#include "broker/twins.h"
#include "federate/offer.h"
#include "federate/synopsis.h"
#include "os/clock.h"

static bool check_passport(const struct peer *peer, struct slice name, struct error *error)
{
    const struct peer_settings *settings =
        overflow_find_peer(overflow_settings(peer->broker), name);
    struct pin shown = passport_shown(rpc_tls(peer->rpc));
    return (settings && strcmp(shown.text, settings->key_pin) == 0) ||
           error_set(error, ERROR_DENIED,
                     "the cluster that was called does not list %s with this identity; add it to "
                     "overflow.peers there",
                     TEXT_SHOWN(name));
}

bool border_admit(struct peer *peer, struct slice hello, struct error *error)
{
    struct slice name = msgpack_get_bytes(hello, "name");
    if (!check_passport(peer, name, error))
        return false;
    LIST_EACH (struct peer, other, &peer->broker->peers, link) {
        if (other->principal.permissions & PERMISSION_PEER && slice_is(name, other->name))
            rpc_close(other->rpc, "that cluster has connected again");
    }
    peer->name = slice_copy(name);
    peer->principal = principal_create(peer->name, PERMISSION_PEER, "certificate");
    return true;
}

static bool lists_user(const struct peer_settings *peer, const char *user)
{
    ARRAY_EACH (listed, &peer->users) {
        if (slice_is(slice_of(user), *listed))
            return true;
    }
    return false;
}

bool border_takes_consumer(const struct peer_settings *peer, const char *path)
{
    bool takes = !peer->consumers.count;
    ARRAY_EACH (top, &peer->consumers)
        takes = takes || text_is_under(path, slice_of(*top));
    return takes;
}

/* Those that have started are left to end. */
static void turn_away_visitors(struct broker *broker)
{
    int64_t now_ms = clock_wall_ms();
    ARRAY_EACH (each, &broker->scheduler.jobs) {
        struct job *job = *each;
        if (!job->origin.cluster || job->state != JOB_WAITING || job->attempt)
            continue;
        const struct peer_settings *peer =
            overflow_find_peer(overflow_settings(broker), slice_of(job->origin.cluster));
        if (!peer || !(lists_user(peer, "*") || lists_user(peer, job->user)) ||
            !border_takes_consumer(peer, job_consumer(job)))
            trip_turn_away(&broker->scheduler, job, now_ms);
    }
}

void border_review(struct broker *broker)
{
    LIST_EACH (struct peer, peer, &broker->peers, link) {
        struct error error;
        if (peer->principal.permissions & PERMISSION_PEER &&
            !check_passport(peer, slice_of(peer->name), &error))
            rpc_refuse(peer->rpc, &error);
    }
    turn_away_visitors(broker);
}

static enum call_outcome summarise(struct call *call, struct slice params, struct error *error)
{
    (void)error;
    const struct broker *broker = call->broker;
    commons_answer(
        broker, params,
        synopsis_answer(&broker->scheduler, overflow_settings(broker)->name, &call->result));
    return CALL_ANSWERED;
}

/* No user here can guess it, and so none can take it first. */
static struct secret submission_key_of(const struct call *call, struct slice key)
{
    char *purpose =
        text_format("the job %.*s of the peer %s", SLICE_ARGS(key), call->principal.name);
    struct secret secret = secret_derive(&call->broker->cluster_key, slice_of(purpose));
    free(purpose);
    return secret;
}

static bool is_callers(const struct call *call, const struct job *job)
{
    return slice_is(slice_of(job->origin.cluster), call->principal.name);
}

static struct job *find(const struct call *call, struct slice key)
{
    struct secret secret = submission_key_of(call, key);
    struct job *job = map_get(&call->broker->scheduler.jobs_by_key, slice_of(secret.text));
    return job && is_callers(call, job) ? job : NULL;
}

static const struct peer_settings *settings_of(const struct call *call)
{
    return overflow_find_peer(overflow_settings(call->broker), slice_of(call->principal.name));
}

bool border_check_user(const struct call *call, const char *user, struct error *error)
{
    const struct peer_settings *peer = settings_of(call);
    bool is_label = user && request_check_label(slice_of(user), error) && strcmp(user, "*") != 0;
    return (is_label &&
            (lists_user(peer, user) ||
             (lists_user(peer, "*") && principal_may_run_as(&call->principal, user, error)))) ||
           error_set(error, ERROR_DENIED, "it takes no work of %s from %s",
                     TEXT_SHOWN(slice_of(user)), peer->name);
}

bool border_check_consumer(const struct call *call, const char *path, struct error *error)
{
    return border_takes_consumer(settings_of(call), path) ||
           error_set(error, ERROR_DENIED, "it takes no work in %s from %s",
                     TEXT_SHOWN(slice_of(path)), call->principal.name);
}

/* From {user, request}. */
static bool read_job(const struct call *call, struct slice map, struct job *job,
                     struct error *error)
{
    const struct request *request = &job->request;
    job->user = msgpack_copy_text(msgpack_get(map, "user"));
    job->origin =
        (struct origin){text_copy(call->principal.name), msgpack_get_int(map, "id", 0),
                        msgpack_get_int(map, "array", 0), msgpack_get_int(map, "index", 0)};
    return border_check_user(call, job->user, error) &&
           request_decode(&job->request, msgpack_get(map, "request"), error) &&
           (!(request->after || request->array || request->has_input || request->namespace) ||
            error_invalid(error, "a job from a peer has no after, array, stdin or namespace")) &&
           border_check_consumer(call, job_consumer(job), error);
}

static enum call_outcome consider(struct call *call, struct slice params, struct error *error)
{
    struct scheduler *scheduler = &call->broker->scheduler;
    struct job *job = job_create();
    enum offer_verdict verdict = read_job(call, params, job, error)
                                     ? offer_judge(scheduler, job, clock_wall_ms(), error)
                                     : OFFER_NEVER;
    job_destroy(job);
    struct msgpack_open map = msgpack_begin_map(&call->result);
    msgpack_put_text(msgpack_field(map, "verdict"), offer_verdict_names[verdict]);
    msgpack_put_text(msgpack_field(map, "why"), verdict == OFFER_NOW ? NULL : error->message);
    msgpack_put_int(msgpack_field(map, "mark"), scheduler_last_id(scheduler));
    return CALL_ANSWERED;
}

static struct job *take_in(struct call *call, struct slice params, struct error *error)
{
    struct broker *broker = call->broker;
    struct slice sent = msgpack_get(params, "job");
    struct secret key = submission_key_of(call, msgpack_get_bytes(params, "key"));
    struct job *job = job_create();
    job->submission_key = text_copy(key.text);
    int64_t now_ms = clock_wall_ms();
    if (!((sent.size || error_invalid(error, "it was never sent")) &&
          read_job(call, sent, job, error) && journal_check_room(broker->journal, error) &&
          submission_seal(broker, msgpack_get(sent, "env"), &job->environment, error) &&
          scheduler_submit(&broker->scheduler, job, now_ms, error))) {
        job_destroy(job);
        return NULL;
    }
    call_describe(call, "job %" PRId64 " (%s), of %s in %s, as its job %" PRId64, job->id,
                  job->request.name, job->user, job_consumer(job), job->origin.job);
    step_run(broker, now_ms);
    return job;
}

/* A repeat must not signal it again. */
static void stop(struct call *call, struct job *job, enum stop_mode mode)
{
    bool is_stopping = job->state == JOB_STOPPING && job->verdict != JOB_WAITING;
    if (job_has_ended(job) || (is_stopping && mode != STOP_KILL))
        return;
    int64_t now_ms = clock_wall_ms();
    call_describe(call, "cancel job %" PRId64 ", of %s", job->id, job->user);
    scheduler_cancel(&call->broker->scheduler, job, mode, now_ms);
    step_run(call->broker, now_ms);
}

static enum call_outcome tend(struct call *call, struct slice params, struct error *error)
{
    struct job *job = find(call, msgpack_get_bytes(params, "key"));
    if (!job &&
        (msgpack_get(params, "seen").size ||
         !offer_remembers_since(&call->broker->scheduler, msgpack_get_int(params, "mark", -1)))) {
        msgpack_put_bool(msgpack_field(msgpack_begin_map(&call->result), "unknown"), true);
        return CALL_ANSWERED;
    }
    if (!job && !(job = take_in(call, params, error))) {
        msgpack_put_text(msgpack_field(msgpack_begin_map(&call->result), "declined"),
                         error->message);
        return CALL_ANSWERED;
    }
    if (msgpack_get_flag(params, "stop"))
        stop(call, job, stop_mode_decode(params));
    subject_describe(call->broker, (struct subject){job}, false, &call->result);
    if (job_has_ended(job) ||
        offer_digest_news(buffer_slice(&call->result)) != msgpack_get_int(params, "seen", -1))
        return CALL_ANSWERED;
    call->result.size = 0;
    return jobs_await_change(call, job);
}

static enum call_outcome reconcile(struct call *call, struct slice params, struct error *error)
{
    struct scheduler *scheduler = &call->broker->scheduler;
    struct slice keys = msgpack_get(params, "keys");
    if (!msgpack_is(keys, MSGPACK_ARRAY))
        return error_invalid(error, "keys: write a list");
    struct map wanted = {0};
    for (struct slice rest = msgpack_items(keys), key; msgpack_take(&rest, &key);) {
        struct job *job = find(call, msgpack_bytes(key));
        if (job)
            map_put(&wanted, slice_of(job->submission_key), job);
    }
    int64_t now_ms = clock_wall_ms();
    ARRAY_EACH (each, &scheduler->jobs) {
        struct job *job = *each;
        if (!is_callers(call, job) || job_has_ended(job) ||
            map_get(&wanted, slice_of(job->submission_key)))
            continue;
        call_describe(call, "cancel job %" PRId64 ", of %s", job->id, job->user);
        trip_disown(scheduler, job, now_ms);
    }
    map_free(&wanted);
    step_run(call->broker, now_ms);
    return CALL_ANSWERED;
}

static enum call_outcome pass_output(struct call *call, struct slice params, struct error *error)
{
    const struct job *job = find(call, msgpack_get_bytes(params, "key"));
    return job ? relay_output_of(call, job, params, error)
               : error_set(error, ERROR_NOT_FOUND, "%s has forgotten the job, and its output",
                           overflow_settings(call->broker)->name);
}

const struct route border_routes[] = {
    {"peer.summary", PERMISSION_PEER, summarise},
    {"peer.consider", PERMISSION_PEER, consider},
    {"peer.tend", PERMISSION_PEER, tend, .flags = ROUTE_AUDITED},
    {"peer.reconcile", PERMISSION_PEER, reconcile, .flags = ROUTE_AUDITED},
    {"peer.output", PERMISSION_PEER, pass_output},
    {"peer.connect", PERMISSION_PEER, twins_admit},
    {"peer.sessions", PERMISSION_PEER, far_sessions_serve},
    {0},
};
