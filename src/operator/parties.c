#include "operator/party.h"

#include <stdio.h>

#include "kube/budgets.h"
#include "operator/docks.h"
#include "operator/events.h"
#include "operator/intake.h"
#include "os/clock.h"
#include "schedule/guests.h"

enum {
    SPARED_MS = 15000
};

static const char *const kind_names[PARTY_KIND_COUNT] = {"watched", "bound", "gated", "job",
                                                         "workload"};

struct parties {
    struct map by_job;
    struct map by_owner; /* its uid */
    struct list stirred;
    struct list resting;
    struct list waiting; /* for tutti, in the order in which they are to be told why */
    struct budgets budgets;
};

struct parties *parties_create(void)
{
    struct parties *parties = MEMORY_NEW(struct parties);
    list_init(&parties->stirred);
    list_init(&parties->resting);
    list_init(&parties->waiting);
    return parties;
}

static struct slice key_of(const int64_t *id)
{
    return (struct slice){(const char *)id, sizeof(*id)};
}

struct job *party_job(const struct party *party)
{
    return scheduler_find(party->cluster->scheduler, party->job);
}

void party_stir(struct party *party)
{
    if (party->is_stirred)
        return;
    party->is_stirred = true;
    list_remove(&party->link);
    list_append(&party->cluster->parties->stirred, &party->link);
    cluster_stir(party->cluster);
}

void party_rest(struct party *party)
{
    if (list_is_empty(&party->link))
        list_append(&party->cluster->parties->resting, &party->link);
}

static void release(struct note *note)
{
    kube_api_cancel(&note->call);
    note->sent = SENT_NOTHING;
    note->party = NULL;
    note_stir(note);
}

void seat_vacate(struct seat *seat)
{
    if (seat->pod)
        release(seat->pod);
    seat->pod = NULL;
}

static void release_owner(struct party *party)
{
    if (!party->owner)
        return;
    map_remove(&party->cluster->parties->by_owner, slice_of(party->owner->object->uid));
    release(party->owner);
    party->owner = NULL;
}

static void dissolve(struct party *party)
{
    ARRAY_EACH (seat, &party->seats)
        seat_vacate(seat);
    if (party->owner && party->is_given_up)
        note_back_off(party->owner);
    release_owner(party);
    map_remove(&party->cluster->parties->by_job, key_of(&party->job));
    list_remove(&party->link);
    list_remove(&party->waiting_link);
    ARRAY_FREE(&party->seats);
    free(party);
}

void parties_disband(struct cluster *cluster)
{
    ARRAY(struct party *) all = {0};
    MAP_EACH (entry, &cluster->parties->by_job)
        ARRAY_PUSH(&all, entry->value);
    ARRAY_EACH (party, &all)
        dissolve(*party);
    ARRAY_FREE(&all);
}

void parties_destroy(struct parties *parties)
{
    budgets_free(&parties->budgets);
    map_free(&parties->by_job);
    map_free(&parties->by_owner);
    free(parties);
}

static void take_seat(struct party *party, size_t rank, struct note *pod)
{
    party->seats.items[rank] = (struct seat){pod, intake_digest(pod, party->kind),
                                             .was_unbound = !note_pod(pod)->node_name.size};
    pod->party = party;
    pod->rank = rank;
}

/* A note is NULL for an object that has gone. */
static struct party *gather(struct cluster *cluster, const struct job *job, enum party_kind kind,
                            struct note *const *notes, size_t count)
{
    struct party *party = MEMORY_NEW(struct party);
    *party = (struct party){cluster, job->id, kind};
    list_init(&party->link);
    list_init(&party->waiting_link);
    map_put(&cluster->parties->by_job, key_of(&party->job), party);
    for (int64_t rank = 0; kind != PARTY_WORKLOAD && rank < job->request.members; rank++)
        ARRAY_PUSH(&party->seats, (struct seat){0});
    for (size_t i = 0; kind < PARTY_JOB && i < count && i < party->seats.count; i++) {
        if (notes[i])
            take_seat(party, i, notes[i]);
    }
    if (kind >= PARTY_JOB && count && (party->owner = notes[0])) {
        party->owner->party = party;
        party->digest = intake_digest(party->owner, kind);
        map_put(&cluster->parties->by_owner, slice_of(party->owner->object->uid), party);
    }
    party_stir(party);
    return party;
}

bool parties_submit(struct cluster *cluster, struct job *job, enum party_kind kind,
                    struct note *const *notes, size_t count, struct error *error)
{
    struct msgpack_open map = msgpack_begin_map(&job->guest.record);
    msgpack_put_text(msgpack_field(map, "kind"), kind_names[kind]);
    msgpack_put_array(msgpack_field(map, "objects"), 3 * count);
    for (size_t i = 0; i < count; i++) {
        msgpack_put_text(map.out, notes[i]->object->key);
        msgpack_put_text(map.out, notes[i]->object->uid);
        msgpack_put_int(map.out, (int64_t)intake_digest(notes[i], kind));
    }
    job->guest.role =
        kind == PARTY_WATCHED || kind == PARTY_WORKLOAD ? GUEST_WATCHED : GUEST_PLACED;
    job->guest.is_shielded = !party_may_evict(cluster, kind);
    if (!request_complete(&job->request, error) ||
        !scheduler_submit(cluster->scheduler, job, clock_wall_ms(), error)) {
        job_destroy(job);
        return false;
    }
    gather(cluster, job, kind, notes, count);
    return true;
}

bool parties_seat(struct note *pod)
{
    struct party *party = map_get(&pod->cluster->parties->by_owner, pod->object->owner_uid);
    bool is_kin = party && slice_equal(party->owner->object->namespace, pod->object->namespace);
    const struct job *job = is_kin ? party_job(party) : NULL;
    for (size_t rank = 0; job && job_is_active(job) && rank < party->seats.count; rank++) {
        if (!party->seats.items[rank].pod && !job->allocation.members.items[rank]->ended) {
            take_seat(party, rank, pod);
            party_stir(party);
            return true;
        }
    }
    return false;
}

const struct grant *parties_grant(const struct note *pod)
{
    const struct job *job = party_job(pod->party);
    return job && job_is_active(job) ? &job->allocation.members.items[pod->rank]->grant : NULL;
}

struct assets parties_excess(const struct note *pod)
{
    struct assets excess = {0};
    const struct grant *grant = pod->party->kind == PARTY_JOB ? parties_grant(pod) : NULL;
    if (!grant)
        return excess;
    ASSET_EACH (asset) {
        int64_t more = note_pod(pod)->needs.assets.of[asset] - grant->amount.of[asset];
        excess.of[asset] = more > 0 ? more : 0;
    }
    return excess;
}

static bool is_leaving(const struct party *party)
{
    bool is = party->owner && json_peek_flag(party->owner->object->spec, "suspend");
    ARRAY_EACH (seat, &party->seats)
        is |= party->kind != PARTY_JOB && (!seat->pod || seat->pod->object->is_deleting);
    return is;
}

/* So that what has changed while it was out of sight shows as any change does. */
static void recall_digests(struct party *party, const uint64_t *digests, size_t count)
{
    if (party->owner && count)
        party->digest = digests[0];
    for (size_t rank = 0; rank < count && rank < party->seats.count; rank++) {
        if (party->seats.items[rank].was_unbound)
            party->seats.items[rank].digest = digests[rank];
    }
}

/* A stop that was decided before, and has not begun, went by what was known then. */
static void regroup(struct cluster *cluster, struct job *job)
{
    struct slice record = buffer_slice(&job->guest.record);
    enum party_kind kind = PARTY_KIND_COUNT - 1;
    while (kind && !slice_is(msgpack_get_bytes(record, "kind"), kind_names[kind]))
        kind--;
    enum kube_kind of = kind == PARTY_JOB        ? KUBE_JOB
                        : kind == PARTY_WORKLOAD ? KUBE_WORKLOAD
                                                 : KUBE_POD;
    ARRAY(struct note *) notes = {0};
    ARRAY(uint64_t) digests = {0};
    for (struct slice rest = msgpack_items(msgpack_get(record, "objects")), key, uid, digest;
         msgpack_take(&rest, &key) && msgpack_take(&rest, &uid) && msgpack_take(&rest, &digest);) {
        struct kube_object *object = map_get(&cluster->world.objects[of], msgpack_bytes(key));
        struct note *note =
            object && slice_is(msgpack_bytes(uid), object->uid) ? object->note : NULL;
        const member_array *members = &job->allocation.members;
        bool has_ended = of == KUBE_POD && job_is_active(job) && notes.count < members->count &&
                         members->items[notes.count]->ended;
        ARRAY_PUSH(&notes, note && !note->party && !has_ended ? note : NULL);
        ARRAY_PUSH(&digests, (uint64_t)msgpack_int(digest, 0));
    }
    struct party *party = gather(cluster, job, kind, notes.items, notes.count);
    if (job->state == JOB_STOPPING && !is_leaving(party))
        scheduler_reprieve(cluster->scheduler, job, "its cluster was out of sight meanwhile",
                           clock_wall_ms());
    if (job->state == JOB_WAITING)
        recall_digests(party, digests.items, digests.count);
    party->started_attempt = job_is_active(job) ? job->attempt : 0;
    party->may_stop = job->state == JOB_STOPPING;
    if (job->guest.role == GUEST_PLACED) {
        struct fence *fence = intake_fence(kind, notes.items, notes.count);
        scheduler_fence(cluster->scheduler, job, fence);
        fence_drop(fence);
    }
    ARRAY_FREE(&digests);
    ARRAY_FREE(&notes);
}

void parties_regroup(struct cluster *cluster)
{
    ARRAY_EACH (job, &cluster->scheduler->jobs) {
        if ((*job)->guest.role && !job_has_ended(*job) && cluster_has_job(cluster, *job))
            regroup(cluster, *job);
    }
}

void parties_lose(struct note *note)
{
    struct party *party = note->party;
    if (!party)
        return;
    party_stir(party);
    if (note == party->owner) {
        release_owner(party);
        return;
    }
    struct seat *seat = &party->seats.items[note->rank];
    seat->had_ended = kube_pod_has_ended(note_pod(note));
    seat->exit_code = note_pod(note)->exit_code;
    seat->was_unbound = !note_pod(note)->node_name.size;
    seat_vacate(seat);
}

void parties_note_job(struct cluster *cluster, const struct job *job)
{
    struct party *party = map_get(&cluster->parties->by_job, key_of(&job->id));
    if (party)
        party_stir(party);
}

void parties_order(struct cluster *cluster, const struct effect *effect)
{
    struct party *party = map_get(&cluster->parties->by_job, key_of(&effect->member.job));
    if (!party || effect->type == EFFECT_FORGET)
        return;
    party->may_stop = effect->type == EFFECT_STOP;
    party->started_attempt = effect->member.attempt;
    party_stir(party);
}

const struct machine *parties_destination(const struct note *pod)
{
    const struct job *job =
        pod->party && pod->party->kind == PARTY_BOUND ? party_job(pod->party) : NULL;
    if (!job || job_has_ended(job))
        return NULL;
    const member_array *members =
        job_is_active(job) ? &job->allocation.members : &job->allocation.holds;
    return pod->rank < members->count ? members->items[pod->rank]->grant.machine : NULL;
}

void party_end_member(struct party *party, size_t rank, enum member_fate fate, int64_t exit_code,
                      const char *format, ...)
{
    struct scheduler *scheduler = party->cluster->scheduler;
    struct member_report report = {
        {party->job, party_job(party)->attempt, (int64_t)rank}, fate, exit_code};
    const struct member *member = scheduler_live_member(scheduler, report.id);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(report.detail, sizeof(report.detail), format, arguments);
    va_end(arguments);
    if (member)
        scheduler_report(scheduler, member->grant.machine, &report, clock_wall_ms());
    seat_vacate(&party->seats.items[rank]);
}

bool party_follow(struct party *party, size_t rank)
{
    struct member *member = party_job(party)->allocation.members.items[rank];
    struct machine *machine = dock_machine(party->seats.items[rank].pod->dock);
    if (machine && machine != member->grant.machine && machine->up)
        scheduler_relocate(party->cluster->scheduler, member, machine, clock_wall_ms());
    return machine == member->grant.machine;
}

void party_tell_failure(struct party *party, const char *text)
{
    if (party->owner)
        events_tell(party->owner, true, "FailedScheduling", "%s", text);
    ARRAY_EACH (seat, &party->seats) {
        if (seat->pod && !party->owner)
            events_tell(seat->pod, true, "FailedScheduling", "%s", text);
    }
}

void party_give_up(struct party *party, const char *reason)
{
    party->is_given_up = true;
    party_tell_failure(party, reason);
    ARRAY_EACH (seat, &party->seats) {
        if (seat->pod && !seat->pod->dock)
            note_back_off(seat->pod);
    }
    scheduler_dismiss(party->cluster->scheduler, party_job(party), JOB_FAILED, reason,
                      clock_wall_ms());
    party_stir(party);
}

static bool is_shielded(const struct party *party)
{
    struct cluster *cluster = party->cluster;
    bool is = clock_steady_ms() < party->spared_until_ms;
    ARRAY(const struct kube_pod *) pods = {0};
    ARRAY_EACH (seat, &party->seats) {
        const struct kube_pod *pod = seat->pod ? note_pod(seat->pod) : NULL;
        if (!pod)
            continue;
        is |= party->kind == PARTY_WATCHED &&
              (pod->is_queued || slice_is(pod->object.owner_kind, "DaemonSet") ||
               slice_is(pod->object.owner_kind, "Node"));
        ARRAY_PUSH(&pods, pod);
    }
    is = is || !budgets_allow(&cluster->parties->budgets, &cluster->world, pods.items, pods.count);
    ARRAY_FREE(&pods);
    return is;
}

void party_spare(struct party *party, const char *reason)
{
    struct job *job = party_job(party);
    if (job->state != JOB_STOPPING)
        return;
    party->spared_until_ms = clock_steady_ms() + SPARED_MS;
    party->may_stop = false;
    ARRAY_EACH (seat, &party->seats) {
        if (seat->pod && seat->pod->sent == SENT_STOP && seat->pod->call) {
            kube_api_cancel(&seat->pod->call);
            seat->pod->sent = SENT_START;
        }
    }
    scheduler_reprieve(party->cluster->scheduler, job, reason, clock_wall_ms());
    scheduler_shield(party->cluster->scheduler, job, true);
    party_stir(party);
}

static void review(struct party *party)
{
    struct job *job = party_job(party);
    if (job && !job_has_ended(job))
        (party->kind >= PARTY_JOB ? party_review_job : party_review_pods)(party, job);
    if (!job || job_has_ended(job)) {
        dissolve(party);
        return;
    }
    if (job->state != JOB_STOPPING)
        scheduler_shield(party->cluster->scheduler, job,
                         !party_may_evict(party->cluster, party->kind) ||
                             (job->state == JOB_RUNNING && is_shielded(party)));
    if (clock_steady_ms() < party->spared_until_ms)
        party_rest(party);
    party_note_wait(party, job, &party->cluster->parties->waiting);
}

bool parties_settle(struct cluster *cluster)
{
    bool has_any = !list_is_empty(&cluster->parties->stirred);
    for (struct list *link; (link = list_pop(&cluster->parties->stirred));) {
        struct party *party = CONTAINER_OF(link, struct party, link);
        party->is_stirred = false;
        review(party);
    }
    return has_any;
}

void parties_note_budget(struct cluster *cluster, const struct kube_object *budget)
{
    budgets_note(&cluster->parties->budgets, budget);
}

void parties_tick(struct cluster *cluster)
{
    struct parties *parties = cluster->parties;
    LIST_EACH (struct party, party, &parties->resting, link)
        party_stir(party);
    MAP_EACH (entry, parties->budgets.changed.count ? &parties->by_job : &(struct map){0}) {
        struct party *party = entry->value;
        const struct job *job = party_job(party);
        if (!job || !map_get(&parties->budgets.changed, slice_of(strchr(job->user, '/') + 1)))
            continue;
        party->spared_until_ms = 0;
        party_stir(party);
    }
    budgets_forget_changes(&parties->budgets);
    party_explain_waits(&parties->waiting);
}
