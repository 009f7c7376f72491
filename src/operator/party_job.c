/* Keeps a Job, or one of Kueue's Workloads, in step with the job that stands for it. A Job's
 * members hold its room from its resumption to its end, whichever of its pods has each seat
 * meanwhile. */
#include "operator/party.h"

#include <inttypes.h>

#include "base/text.h"
#include "kube/batch.h"
#include "operator/events.h"
#include "operator/intake.h"
#include "os/clock.h"
#include "schedule/guests.h"

static void end_all(struct party *party, enum member_fate fate, int64_t exit_code,
                    const char *detail)
{
    for (size_t rank = 0; rank < party->seats.count; rank++)
        party_end_member(party, rank, fate, exit_code, "%s", detail);
}

static void on_patched(void *context, const struct kube_reply *reply)
{
    struct note *note = context;
    struct party *party = note->party;
    cluster_note_reply(note->cluster, "patch jobs", reply);
    party_stir(party);
    if (kube_succeeded(reply)) {
        party->awaited_generation = json_peek_count(reply->body, "metadata.generation", 0);
        return;
    }
    char *reason = text_format("the API server refused to %s it: %s",
                               note->sent == SENT_STOP ? "suspend" : "resume", reply->message);
    note_back_off(note);
    if (!kube_may_pass(reply) && reply->status != 404 && reply->status != 409)
        (note->sent == SENT_STOP ? party_spare : party_give_up)(party, reason);
    free(reason);
}

static void set_suspended(struct party *party, const struct job *job, bool is_suspended)
{
    struct note *note = party->owner;
    if (!note_is_due(note))
        return;
    if (!party->cluster->mirrors[KUBE_POD].is_live) {
        party_rest(party);
        return;
    }
    struct kube_order order = {"PATCH",
                               cluster_path(party->cluster, note->object, ""),
                               .content_type = KUBE_MERGE_PATCH,
                               is_suspended ? KUBE_URGENT : KUBE_USUAL,
                               .done = on_patched,
                               note};
    buffer_printf(&order.body, "{\"metadata\":{\"uid\":\"%s\"},\"spec\":{\"suspend\":%s}}",
                  note->object->uid, is_suspended ? "true" : "false");
    note->sent = is_suspended ? SENT_STOP : SENT_START;
    kube_api_call(party->cluster->api, order, &note->call);
    if (is_suspended)
        events_tell(note, true, "Preempted", "job %" PRId64 " %s", job->id,
                    job->reason ? job->reason : "is stopping");
    else
        events_tell(note, false, "Admitted",
                    "resumed as attempt %" PRId64 " of job %" PRId64 " of %s", job->attempt,
                    job->id, job_consumer(job));
}

static bool awaits_tutti(const struct note *pod)
{
    return intake_is_for_tutti(pod) ||
           (note_pod(pod)->has_our_gate && cluster_may(pod->cluster, RIGHT_BIND));
}

/* Such a pod then goes by itself. Where another scheduler finds the room, a sidecar's CPUs and
 * memory are only withheld from its node. */
static bool is_too_large(const struct note *pod)
{
    struct assets excess = parties_excess(pod);
    return excess.of[ASSET_GPU] ||
           (!pod->dock && intake_is_for_tutti(pod) && assets_present(&excess));
}

/* Returns whether any of its pods is left. */
static bool review_seats(struct party *party, const struct job *job)
{
    bool has_pods = false;
    for (size_t rank = 0; rank < party->seats.count && job_is_active(job); rank++) {
        struct seat *seat = &party->seats.items[rank];
        struct note *note = seat->pod;
        if (note &&
            (kube_pod_has_ended(note_pod(note)) || job->allocation.members.items[rank]->ended))
            seat_vacate(seat);
        else if (note && job->state == JOB_RUNNING && is_too_large(note))
            party_end_member(party, rank, MEMBER_EXITED, 0, "has a pod that outgrows its template");
        else if (note && note->dock)
            party_follow(party, rank);
        else if (note && job->state == JOB_RUNNING && awaits_tutti(note))
            binding_start(party, rank);
        has_pods |= seat->pod != NULL;
    }
    return has_pods;
}

static void review_active(struct party *party, struct job *job)
{
    const struct kube_object *object = party->owner->object;
    bool has_pods = review_seats(party, job);
    bool is_suspended = json_peek_flag(object->spec, "suspend");
    if (!job_is_active(job) || party->owner->call || object->generation < party->awaited_generation)
        return;
    if (job->state == JOB_RUNNING && is_suspended && party->started_attempt == job->attempt)
        set_suspended(party, job, false);
    else if (job->state == JOB_STOPPING && !is_suspended && party->may_stop)
        set_suspended(party, job, true);
    else if (job->state == JOB_STOPPING && is_suspended && !has_pods)
        end_all(party, MEMBER_LOST, 0, "was suspended");
}

void party_review_job(struct party *party, struct job *job)
{
    struct scheduler *scheduler = party->cluster->scheduler;
    const struct kube_object *object = party->owner ? party->owner->object : NULL;
    enum kube_batch_state state = object ? kube_batch_state(object) : BATCH_IGNORED;
    if (party->kind == PARTY_JOB && !cluster_may(party->cluster, RIGHT_SUSPEND))
        state = BATCH_IGNORED;
    if (job->state == JOB_WAITING) {
        const char *upset = state == BATCH_IGNORED   ? "it has gone, or is no longer for tutti"
                            : state != BATCH_WAITING ? "it has been started by another"
                            : party->digest != intake_digest(party->owner, party->kind) ||
                                    !intake_still_holds(party->owner, party->kind, job)
                                ? "it has changed, and is queued anew"
                                : NULL;
        if (upset)
            scheduler_dismiss(scheduler, job, JOB_CANCELLED, upset, clock_wall_ms());
    } else if (state == BATCH_DONE || state == BATCH_FAILED) {
        end_all(party, MEMBER_EXITED, state == BATCH_FAILED, "has failed as a Job");
    } else if (state == BATCH_IGNORED) {
        scheduler_dismiss(scheduler, job, JOB_CANCELLED, "it has gone, or is no longer for tutti",
                          clock_wall_ms());
        end_all(party, MEMBER_LOST, 0, "has gone");
    } else if (job->state == JOB_RUNNING && state == BATCH_STARTED &&
               !intake_has_consumer_of(party->owner, job)) {
        end_all(party, MEMBER_EXITED, 0, "passed to another consumer");
    } else {
        review_active(party, job);
    }
}
