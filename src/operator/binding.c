/* The calls that start and stop a party's pods. A reply says only whether to try again; what has
 * happened is learned from the watch.
 *
 * A gang's pods are bound one call each, so all its bindings are first tried as dry runs. One that
 * is refused even so has the others evicted. */
#include "operator/party.h"

#include <inttypes.h>

#include "base/text.h"
#include "kube/fence.h"
#include "operator/events.h"

enum {
    MOST_TRIES = 3
};

static const struct machine *machine_of(const struct party *party, size_t rank)
{
    return party_job(party)->allocation.members.items[rank]->grant.machine;
}

static void on_started(void *context, const struct kube_reply *reply)
{
    struct note *note = context;
    struct party *party = note->party;
    bool is_gate = note->sent == SENT_UNGATING;
    cluster_note_reply(note->cluster, is_gate ? "patch pods" : "create pods/binding", reply);
    if (kube_succeeded(reply)) {
        if (note->sent == SENT_TRIAL || is_gate)
            party_stir(party);
        else if (job_is_active(party_job(party)))
            events_tell(note, false, "Scheduled", "bound to %s, as job %" PRId64 " of %s",
                        machine_of(party, note->rank)->name, party->job,
                        job_consumer(party_job(party)));
        return;
    }
    note->may_have_started = note->sent != SENT_TRIAL && kube_may_pass(reply);
    note->sent = SENT_NOTHING;
    party_stir(party);
    bool is_conflict = reply->status == 404 || reply->status == 409;
    if ((kube_may_pass(reply) || is_conflict) && note->failures < MOST_TRIES) {
        note_back_off(note);
        return;
    }
    if (party_job(party)->state != JOB_RUNNING || note->dock)
        return;
    char *reason = text_format("the API server refused to %s %s: %s", is_gate ? "ungate" : "bind",
                               note->object->key, reply->message);
    party_give_up(party, reason);
    free(reason);
}

static void send_binding(struct party *party, size_t rank, enum sending sending)
{
    struct note *note = party->seats.items[rank].pod;
    const struct kube_object *pod = note->object;
    const struct kube_node *node = machine_of(party, rank)->node->subject;
    struct kube_order order = {
        "POST",
        cluster_path(party->cluster, pod,
                     sending == SENT_TRIAL ? "/binding?dryRun=All" : "/binding"),
        .urgency = KUBE_USUAL, .done = on_started, note};
    buffer_printf(&order.body,
                  "{\"apiVersion\":\"v1\",\"kind\":\"Binding\",\"metadata\":{\"name\":\"%.*s\","
                  "\"uid\":\"%s\"},\"target\":{\"kind\":\"Node\",\"name\":\"%s\"}}",
                  SLICE_ARGS(pod->name), pod->uid, node->object.key);
    note->sent = sending;
    kube_api_call(party->cluster->api, order, &note->call);
}

static void send_ungating(struct party *party, struct note *note)
{
    struct kube_order order = {"PATCH",
                               cluster_path(party->cluster, note->object, ""),
                               .content_type = KUBE_STRATEGIC_PATCH,
                               KUBE_USUAL,
                               .done = on_started,
                               note};
    buffer_printf(
        &order.body,
        "{\"metadata\":{\"uid\":\"%s\"},\"spec\":{\"schedulingGates\":[{\"name\":\"" KUBE_GATE
        "\",\"$patch\":\"delete\"}]}}",
        note->object->uid);
    note->sent = SENT_UNGATING;
    kube_api_call(party->cluster->api, order, &note->call);
    if (party->kind == PARTY_GATED)
        events_tell(note, false, "Admitted", "left to %.*s, as job %" PRId64 " of %s",
                    SLICE_ARGS(note_pod(note)->scheduler), party->job,
                    job_consumer(party_job(party)));
}

/* Its place was chosen a moment ago, and for the first pod of its kind. */
static bool still_fits(struct party *party, size_t rank)
{
    const struct note *note = party->seats.items[rank].pod;
    const struct machine *machine = machine_of(party, rank);
    const struct kube_node *node = machine->node ? machine->node->subject : NULL;
    struct error error;
    if (kube_may_bind(&party->cluster->world, note_pod(note), node, &error))
        return true;
    error_prefix(&error, "%s was not bound to %s", note->object->key, machine->name);
    party_give_up(party, error.message);
    return false;
}

/* Its gate goes first. A binding that has passed as a trial is not looked at again. */
static void ungate_or_bind(struct party *party, size_t rank, enum sending sending)
{
    struct note *note = party->seats.items[rank].pod;
    if (note->call || !note_is_due(note) || party_job(party)->state != JOB_RUNNING)
        return;
    if (note_pod(note)->has_our_gate && note->sent != SENT_UNGATING)
        send_ungating(party, note);
    else if (!note_pod(note)->has_our_gate && (note->sent == SENT_TRIAL || still_fits(party, rank)))
        send_binding(party, rank, sending);
}

bool binding_try(struct party *party)
{
    if (party->has_passed_trial || party->kind != PARTY_BOUND || party->seats.count == 1)
        return true;
    bool has_passed = true;
    for (size_t rank = 0; rank < party->seats.count; rank++) {
        struct note *note = party->seats.items[rank].pod;
        if (!note || note->dock || (note->sent == SENT_TRIAL && !note->call))
            continue;
        has_passed = false;
        ungate_or_bind(party, rank, SENT_TRIAL);
    }
    return party->has_passed_trial = has_passed;
}

void binding_start(struct party *party, size_t rank)
{
    if (party->seats.items[rank].pod->sent < SENT_START)
        ungate_or_bind(party, rank, SENT_START);
}

static void on_evicted(void *context, const struct kube_reply *reply)
{
    struct note *note = context;
    struct party *party = note->party;
    cluster_note_reply(note->cluster, "create pods/eviction", reply);
    if (kube_succeeded(reply) || reply->status == 404 || reply->status == 409)
        return;
    note->sent = SENT_START;
    /* 500 is for a pod under two budgets. */
    if (kube_may_pass(reply) && reply->status != 500) {
        note_rest(note, 1);
        return;
    }
    char *reason = text_format("its eviction was refused: %s", reply->message);
    events_tell(note, true, "EvictionRefused", "%s", reason);
    party_spare(party, reason);
    free(reason);
}

/* It has the shorter of its own grace and its consumer's. */
void binding_evict(struct party *party, struct note *note)
{
    struct cluster *cluster = party->cluster;
    const struct job *job = party_job(party);
    if (!cluster_may(cluster, RIGHT_EVICT)) {
        party_spare(party, "its cluster does not allow 'evict'");
        return;
    }
    if (!cluster->mirrors[KUBE_POD].is_live || cluster->is_doubted) {
        party_rest(party);
        return;
    }
    if (note->sent == SENT_STOP || !note_is_due(note))
        return;
    int64_t seconds = (job->allocation.grace_ms + 999) / 1000;
    seconds = seconds > 0 ? seconds : 1; /* with 0 its object would go before its processes */
    struct kube_order order = {"POST", cluster_path(cluster, note->object, "/eviction"),
                               .urgency = KUBE_URGENT, .done = on_evicted, note};
    buffer_printf(
        &order.body,
        "{\"apiVersion\":\"policy/v1\",\"kind\":\"Eviction\",\"metadata\":{\"name\":\"%.*s\"},"
        "\"deleteOptions\":{\"preconditions\":{\"uid\":\"%s\"}",
        SLICE_ARGS(note->object->name), note->object->uid);
    if (seconds < note_pod(note)->grace_seconds)
        buffer_printf(&order.body, ",\"gracePeriodSeconds\":%" PRId64, seconds);
    buffer_append_text(&order.body, "}}");
    kube_api_cancel(&note->call);
    note->sent = SENT_STOP;
    kube_api_call(cluster->api, order, &note->call);
    events_tell(note, true, "Preempted", "job %" PRId64 " %s", job->id,
                job->reason ? job->reason : "is stopping");
}
