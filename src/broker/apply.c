#include "broker/apply.h"

#include <inttypes.h>

#include "base/text.h"
#include "broker/audit.h"
#include "broker/bundles.h"
#include "broker/inquiries.h"
#include "broker/peer.h"
#include "broker/proposal.h"
#include "broker/sharing.h"
#include "broker/step.h"
#include "config/change.h"
#include "os/clock.h"
#include "os/log.h"

enum {
    TEXT_PIECE_BYTES = 1 << 20 /* a file may be larger than a frame */
};

/* It outlives a caller who leaves, so that the gateway is always told how it ends. */
struct applying {
    struct broker *broker;
    struct call *call; /* or NULL */
    struct rpc *gateway;
    struct proposal proposal;
    struct principal author;
    bool may_evict;
};

static void put_answer(struct call *call, struct proposal *proposal, bool is_applied)
{
    msgpack_put_bool(msgpack_field(proposal->map, "applied"), is_applied);
    msgpack_put_int(msgpack_field(proposal->map, "revision"),
                    revisions_newest(call->broker->options.revisions)->number);
    inquiries_answer_in_pieces(call, buffer_slice(&proposal->report));
}

static void finish(struct applying *applying, bool is_applied, const struct error *error)
{
    applying->broker->is_applying = false;
    if (applying->call && error) {
        call_fail(applying->call, error);
    } else if (applying->call) {
        put_answer(applying->call, &applying->proposal, is_applied);
        call_finish(applying->call);
    }
    proposal_free(&applying->proposal);
    free(applying);
}

/* The revision is written before whatever it leads to. */
static void switch_broker(struct applying *applying, int64_t now_ms)
{
    struct broker *broker = applying->broker;
    struct proposal *proposal = &applying->proposal;
    struct revisions *revisions = broker->options.revisions;
    revisions_add(revisions, &proposal->revision, applying->author.name, now_ms);
    const struct revision *newest = revisions_newest(revisions);
    char *subject = text_format("%s as revision %" PRId64,
                                newest->path ? newest->path : "the defaults", newest->number);
    audit_write(broker, &applying->author, "config.apply", slice_of(subject));
    bundles_destroy(broker->bundles);
    broker->bundles = bundles_create(proposal->config);
    revisions_save(revisions, broker->journal);
    ontology_restate(broker->ontology, proposal->config->ontology);
    bool is_new_policy = config_changes_policy(&broker->digests, &proposal->config->digests);
    broker->digests = proposal->config->digests;
    if (is_new_policy) { /* this reads every host anew, so none need be marked as changed */
        scheduler_govern(&broker->scheduler, &proposal->config->governance, now_ms);
        config_destroy(broker->applied);
        broker->applied = proposal->config;
        proposal->config = NULL;
    }
    step_run(broker, now_ms);
    log_info("applied %s", subject);
    free(subject);
}

static void on_committed(void *context, struct slice result, const struct error *error)
{
    (void)result;
    struct applying *applying = context;
    struct broker *broker = applying->broker;
    if (!error)
        sharing_attach(broker->sharing, applying->gateway);
    finish(applying, true, broker->available ? error : &broker->fault);
}

static void on_prepared(void *context, struct slice result, const struct error *error)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_committed};
    (void)result;
    struct applying *applying = context;
    if (error) {
        finish(applying, false, error);
        return;
    }
    struct error refusal;
    int64_t now_ms = clock_wall_ms();
    bool is_sound = proposal_judge(&applying->proposal, applying->broker, now_ms, &refusal);
    if (is_sound && (applying->may_evict || !applying->proposal.victim_count)) {
        switch_broker(applying, now_ms);
        rpc_call(applying->gateway, "config.commit", (struct slice){0}, &handlers, applying);
    } else {
        rpc_call(applying->gateway, "config.discard", (struct slice){0}, NULL, NULL);
        finish(applying, false, is_sound ? NULL : &refusal);
    }
}

static void prepare_gateway(struct applying *applying)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_prepared};
    const struct revision *revision = &applying->proposal.revision;
    struct slice rest = buffer_slice(&revision->text);
    struct buffer params = {0};
    for (; rest.size > TEXT_PIECE_BYTES; rest = slice_skip(rest, TEXT_PIECE_BYTES)) {
        msgpack_put_binary(msgpack_field(msgpack_begin_map(&params), "text"),
                           (struct slice){rest.data, TEXT_PIECE_BYTES});
        rpc_call(applying->gateway, "config.text", buffer_slice(&params), NULL, NULL);
        params.size = 0;
    }
    struct msgpack_open map = msgpack_begin_map(&params);
    msgpack_put_binary(msgpack_field(map, "text"), rest);
    msgpack_put_text(msgpack_field(map, "path"), revision->path);
    rpc_call(applying->gateway, "config.prepare", buffer_slice(&params), &handlers, applying);
    buffer_free(&params);
}

static void on_abandoned(struct call *call)
{
    ((struct applying *)call->deferral_state)->call = NULL;
}

enum call_outcome apply_config(struct call *call, struct slice params, struct error *error)
{
    static const struct call_deferral deferral = {.abandoned = on_abandoned};
    struct broker *broker = call->broker;
    struct rpc *gateway = sharing_gateway(broker->sharing);
    if (!gateway)
        return error_set(error, ERROR_UNAVAILABLE, "the gateway has not joined yet; try again");
    if (broker->is_applying)
        return error_set(error, ERROR_UNAVAILABLE,
                         "another configuration is being applied; try again");
    struct applying *applying = MEMORY_NEW(struct applying);
    *applying = (struct applying){broker, call, gateway, .author = call->peer->principal,
                                  .may_evict = msgpack_get_flag(params, "yes")};
    broker->is_applying = true;
    call_defer(call, &deferral, applying);
    /* This first judgement only spares the gateway a change that is unlikely to be made. */
    if (!proposal_read(&applying->proposal, broker, params, error) ||
        (!applying->may_evict &&
         !proposal_judge(&applying->proposal, broker, clock_wall_ms(), error)))
        finish(applying, false, error);
    else if (applying->proposal.victim_count)
        finish(applying, false, NULL);
    else
        prepare_gateway(applying);
    return CALL_DEFERRED;
}

enum call_outcome apply_preview(struct call *call, struct slice params, struct error *error)
{
    struct proposal proposal = {0};
    bool ok = proposal_read(&proposal, call->broker, params, error) &&
              proposal_judge(&proposal, call->broker, clock_wall_ms(), error);
    if (ok)
        put_answer(call, &proposal, false);
    proposal_free(&proposal);
    return ok;
}
