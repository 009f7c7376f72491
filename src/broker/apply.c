#include "broker/apply.h"

#include <inttypes.h>

#include "base/text.h"
#include "broker/audit.h"
#include "broker/border.h"
#include "broker/bundles.h"
#include "broker/canvass.h"
#include "broker/cloud.h"
#include "broker/commons.h"
#include "broker/dispatchers.h"
#include "broker/inquiries.h"
#include "broker/kubernetes.h"
#include "broker/overflow.h"
#include "broker/peer.h"
#include "broker/step.h"
#include "config/change.h"
#include "os/clock.h"
#include "os/log.h"

/* It lasts only as long as its call, and so never outlives the term. */
struct applying {
    struct call *call;
    bool may_evict;
    struct proposal proposal;
    struct canvass *canvass;
    struct journal_waiter waiter;
    enum {
        APPLY_PREPARING,
        APPLY_STORING,
        APPLY_COMMITTING
    } phase;
};

/* With a canvass if it has been applied. */
static void put_answer(struct call *call, struct proposal *proposal, const struct canvass *canvass)
{
    msgpack_put_bool(msgpack_field(proposal->map, "applied"), canvass != NULL);
    msgpack_put_int(msgpack_field(proposal->map, "revision"),
                    revisions_newest(call->broker->options.revisions)->number);
    struct msgpack_open lagging = msgpack_begin_array(msgpack_field(proposal->map, "lagging"));
    if (canvass)
        canvass_put_lagging(canvass, lagging);
    inquiries_answer_in_pieces(call, buffer_slice(&proposal->report));
}

static void destroy(struct applying *applying)
{
    applying->call->broker->is_applying = false;
    canvass_destroy(applying->canvass);
    proposal_free(&applying->proposal);
    free(applying);
}

static void finish(struct applying *applying, const struct error *error)
{
    struct call *call = applying->call;
    if (error) {
        struct error why = *error; /* it may be the canvass's */
        destroy(applying);
        call_fail(call, &why);
        return;
    }
    put_answer(call, &applying->proposal,
               applying->phase == APPLY_COMMITTING ? applying->canvass : NULL);
    destroy(applying);
    call_finish(call);
}

/* The revision is written before whatever it leads to. */
static void switch_broker(struct applying *applying, int64_t now_ms)
{
    struct broker *broker = applying->call->broker;
    struct proposal *proposal = &applying->proposal;
    const struct principal *author = &applying->call->principal;
    struct revisions *revisions = broker->options.revisions;
    revisions_add(revisions, &proposal->revision, author->name, now_ms);
    const struct revision *newest = revisions_newest(revisions);
    char *subject = text_format("%s as revision %" PRId64,
                                newest->path ? newest->path : "the defaults", newest->number);
    audit_write(broker, author, "config.apply", slice_of(subject));
    bundles_destroy(broker->bundles);
    broker->bundles = bundles_create(proposal->config);
    revisions_save(revisions, broker->journal);
    bundles_save(broker);
    ontology_restate(broker->ontology, proposal->config->ontology);
    bool is_new_policy = config_changes_policy(&broker->digests, &proposal->config->digests);
    bool are_new_clusters =
        config_changes_section(&broker->digests, &proposal->config->digests, "kubernetes");
    broker->digests = proposal->config->digests;
    if (is_new_policy) { /* this reads every host anew, so none need be marked as changed */
        overflow_end(broker);
        scheduler_govern(&broker->scheduler, &proposal->config->governance, now_ms);
        clusters_reconfigure(broker->clusters, &proposal->config->clusters, are_new_clusters);
        config_destroy(broker->applied);
        broker->applied = proposal->config;
        proposal->config = NULL;
        cloud_begin(broker);
        overflow_begin(broker);
        border_review(broker);
        ARRAY_EACH (deployment, &broker->services->all) /* of what now overflows */
            dispatchers_inform(*deployment);
    } else if (broker->commons) { /* the same tree may be written in another way */
        commons_begin(broker);
    }
    step_run(broker, now_ms);
    log_info("applied %s", subject);
    free(subject);
}

/* A broker with a store of its own keeps the change through a failed write. A shared store has the
 * last word, and the gateways follow whatever its next leader finds there. */
static void switch_the_rest(struct applying *applying, bool is_sound)
{
    struct broker *broker = applying->call->broker;
    applying->phase = APPLY_COMMITTING;
    if (is_sound || !broker->store->campaign)
        canvass_commit(applying->canvass);
    if (is_sound)
        peer_lead_all(broker);
}

static void on_stored(struct journal_waiter *waiter, const struct error *error)
{
    struct applying *applying = CONTAINER_OF(waiter, struct applying, waiter);
    switch_the_rest(applying, !error);
    if (!error)
        return;
    struct error told;
    error_fill(&told, ERROR_FAILED,
               "the broker could not write to its store, so see from `tutti revisions` whether "
               "this is in force: %s",
               error->message);
    finish(applying, &told);
}

static void on_heard(void *context, const struct error *refusal)
{
    struct applying *applying = context;
    struct broker *broker = applying->call->broker;
    struct error error;
    int64_t now_ms = clock_wall_ms();
    if (refusal || applying->phase == APPLY_COMMITTING) {
        finish(applying, refusal);
    } else if (!proposal_judge(&applying->proposal, broker, now_ms, &error)) {
        finish(applying, &error);
    } else if (applying->proposal.victim_count && !applying->may_evict) {
        finish(applying, NULL);
    } else {
        switch_broker(applying, now_ms);
        applying->phase = APPLY_STORING;
        journal_await(broker->journal, &applying->waiter);
    }
}

static void on_abandoned(struct call *call)
{
    struct applying *applying = call->deferral_state;
    if (applying->phase == APPLY_STORING) {
        journal_forget(&applying->waiter);
        switch_the_rest(applying, call->broker->available);
    }
    destroy(applying);
}

static bool read_proposal(struct proposal *proposal, const struct call *call, struct slice params,
                          struct error *error)
{
    return proposal_read(proposal, call, params, error) &&
           (call->principal.permissions & PERMISSION_PEER ||
            commons_keep_tree(call->broker, proposal, error));
}

enum call_outcome apply_config(struct call *call, struct slice params, struct error *error)
{
    static const struct call_deferral deferral = {.abandoned = on_abandoned};
    struct broker *broker = call->broker;
    if (broker->is_applying)
        return error_set(error, ERROR_UNAVAILABLE,
                         "another configuration is being applied; try again");
    struct applying *applying = MEMORY_NEW(struct applying);
    *applying = (struct applying){call, msgpack_get_flag(params, "yes"), .waiter.done = on_stored};
    struct proposal *proposal = &applying->proposal;
    broker->is_applying = true;
    call_defer(call, &deferral, applying);
    /* This first judgement only spares the gateways a change that is unlikely to be made. */
    bool ok = read_proposal(proposal, call, params, error) &&
              (applying->may_evict || proposal_judge(proposal, broker, clock_wall_ms(), error));
    if (ok && proposal->victim_count)
        finish(applying, NULL);
    else if (!ok ||
             !(applying->canvass = canvass_start(broker, proposal, on_heard, applying, error)))
        finish(applying, error);
    return CALL_DEFERRED;
}

enum call_outcome apply_preview(struct call *call, struct slice params, struct error *error)
{
    struct proposal proposal = {0};
    bool ok = read_proposal(&proposal, call, params, error) &&
              proposal_judge(&proposal, call->broker, clock_wall_ms(), error);
    if (ok)
        put_answer(call, &proposal, NULL);
    proposal_free(&proposal);
    return ok;
}
