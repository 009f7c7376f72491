/* Keeps a party of pods, and its job, in step with each other. */
#include "operator/party.h"

#include <inttypes.h>

#include "operator/docks.h"
#include "operator/intake.h"
#include "os/clock.h"
#include "schedule/guests.h"

static bool has_changed(const struct party *party, const struct seat *seat)
{
    return seat->digest != intake_digest(seat->pod, party->kind);
}

/* Why it can wait no more as it is; or NULL. */
static const char *find_upset(const struct party *party, const struct job *job,
                              const struct seat *seat)
{
    const struct kube_pod *pod = seat->pod ? note_pod(seat->pod) : NULL;
    if (!pod || pod->object.is_deleting || kube_pod_has_ended(pod))
        return party->seats.count > 1 ? "one of its pods has gone" : "its pod has gone";
    if (pod->node_name.size)
        return "another scheduler has placed it";
    return has_changed(party, seat) || !intake_still_holds(seat->pod, party->kind, job)
               ? "it has changed, and is queued anew"
               : NULL;
}

static void review_waiting(struct party *party, struct job *job)
{
    struct scheduler *scheduler = party->cluster->scheduler;
    struct note *only = party->seats.count == 1 ? party->seats.items->pod : NULL;
    struct machine *machine = only && only->dock ? dock_machine(only->dock) : NULL;
    /* Its share of a GPU's memory may come to another fraction there. */
    bool is_as_drafted =
        party->kind != PARTY_WATCHED || !machine || !has_changed(party, party->seats.items);
    if (machine && machine->up && is_as_drafted) {
        scheduler_observe(scheduler, job, machine, clock_wall_ms());
        party->started_attempt = job->attempt;
        return;
    }
    ARRAY_EACH (seat, &party->seats) {
        const char *upset = find_upset(party, job, seat);
        if (upset) {
            scheduler_dismiss(scheduler, job, JOB_CANCELLED, upset, clock_wall_ms());
            return;
        }
    }
}

/* It is bound, or another scheduler may bind it at any moment. */
static bool is_loose(const struct party *party, const struct note *note)
{
    return note->dock || (party->kind == PARTY_GATED && !note_pod(note)->has_our_gate);
}

/* A call that would start it has been sent, or has failed so lately that it may yet show. */
static bool is_on_its_way(const struct party *party, struct note *note)
{
    return note->sent == SENT_START ||
           (note->sent == SENT_UNGATING && party->kind == PARTY_GATED) ||
           (note->may_have_started && !note_is_due(note));
}

static void end_with_pod(struct party *party, size_t rank)
{
    const struct seat *seat = &party->seats.items[rank];
    const struct kube_pod *pod = seat->pod ? note_pod(seat->pod) : NULL;
    int64_t exit_code = pod ? pod->exit_code : seat->exit_code;
    if (pod && pod->phase == PHASE_FAILED && !exit_code)
        exit_code = 1;
    if (pod || seat->had_ended)
        party_end_member(party, rank, MEMBER_EXITED, exit_code, "exited with status %" PRId64,
                         exit_code);
    else
        party_end_member(party, rank, MEMBER_LOST, 0, "lost its pod");
}

static void review_seat(struct party *party, struct job *job, size_t rank)
{
    struct seat *seat = &party->seats.items[rank];
    struct note *note = seat->pod;
    if (job->allocation.members.items[rank]->ended) {
        seat_vacate(seat);
    } else if (!note || kube_pod_has_ended(note_pod(note))) {
        end_with_pod(party, rank);
    } else if (note->dock && !party_follow(party, rank)) {
        party_end_member(party, rank, MEMBER_LOST, 0, "went to a node that is not ready");
    } else if (note->dock && !seat->was_unbound && has_changed(party, seat)) {
        party_end_member(party, rank, MEMBER_EXITED, 0, "was resized");
    } else if (note->dock && job->state == JOB_RUNNING && !intake_has_consumer_of(note, job)) {
        party_end_member(party, rank, MEMBER_EXITED, 0, "passed to another consumer");
    } else if (job->state == JOB_STOPPING && !is_loose(party, note) &&
               !is_on_its_way(party, note)) {
        party_end_member(party, rank, MEMBER_LOST, 0, "never started");
    } else if (note->dock && seat->was_unbound) {
        seat->was_unbound = false;
        seat->digest = intake_digest(note, party->kind);
    }
}

static bool is_broken(const struct party *party, const struct job *job)
{
    bool is = false;
    for (size_t rank = 0; party->seats.count > 1 && rank < party->seats.count; rank++) {
        const struct seat *seat = &party->seats.items[rank];
        bool has_no_node = seat->pod && !is_loose(party, seat->pod);
        is |= seat->was_unbound &&
              (job->allocation.members.items[rank]->ended
                   ? has_no_node
                   : !seat->pod || (has_no_node && seat->pod->object->is_deleting));
    }
    return is;
}

static void send_orders(struct party *party, struct job *job)
{
    bool starts = job->state == JOB_RUNNING && party->started_attempt == job->attempt;
    if (starts && !binding_try(party))
        return;
    for (size_t rank = 0; rank < party->seats.count; rank++) {
        struct note *note = party->seats.items[rank].pod;
        if (!note || note->object->is_deleting)
            continue;
        if (starts && job->state == JOB_RUNNING && !is_loose(party, note))
            binding_start(party, rank);
        else if (job->state == JOB_STOPPING && party->may_stop && is_loose(party, note))
            binding_evict(party, note);
    }
}

void party_review_pods(struct party *party, struct job *job)
{
    if (job->state == JOB_WAITING)
        review_waiting(party, job);
    if (!job_is_active(job))
        return;
    const struct note *only = party->seats.count == 1 ? party->seats.items->pod : NULL;
    if (job->state == JOB_RUNNING && is_broken(party, job))
        party_give_up(party, "one of its gang's pods or nodes went before all were placed");
    else if (job->state == JOB_RUNNING && party->seats.count == 1 &&
             (only ? only->object->is_deleting : !party->seats.items->had_ended))
        scheduler_dismiss(party->cluster->scheduler, job, JOB_CANCELLED, "its pod was deleted",
                          clock_wall_ms());
    for (size_t rank = 0; rank < party->seats.count && job_is_active(job); rank++)
        review_seat(party, job, rank);
    if (job_is_active(job))
        send_orders(party, job);
}
