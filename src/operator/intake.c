#include "operator/intake.h"

#include <inttypes.h>
#include <xxhash.h>

#include "base/text.h"
#include "kube/batch.h"
#include "kube/fence.h"
#include "kube/shares.h"
#include "operator/docks.h"
#include "operator/events.h"

enum {
    MOST_JOB_NAME_BYTES = 255,
    MOST_SUBMISSIONS = 3,
    SECOND_LOOK_MS = 1000, /* at a pod whose claim may be bound by then */
};

/* The pods of one namespace that name the same gang, in any state. */
struct cohort {
    char *key;
    struct list pods;
    struct list link; /* among the stirred */
};

struct intake {
    struct map gangs;
    struct list stirred;
};

typedef ARRAY(struct note *) note_array;

struct intake *intake_create(void)
{
    struct intake *intake = MEMORY_NEW(struct intake);
    list_init(&intake->stirred);
    return intake;
}

static void destroy_gang(struct cohort *gang)
{
    list_remove(&gang->link);
    free(gang->key);
    free(gang);
}

void intake_destroy(struct intake *intake)
{
    MAP_EACH (entry, &intake->gangs)
        destroy_gang(entry->value);
    map_free(&intake->gangs);
    free(intake);
}

static void stir_gang(struct cluster *cluster, struct cohort *gang)
{
    if (list_is_empty(&gang->link))
        list_append(&cluster->intake->stirred, &gang->link);
}

void intake_forget(struct note *note)
{
    list_remove(&note->gang_link);
    if (note->gang)
        stir_gang(note->cluster, note->gang);
    note->gang = NULL;
}

static void join_gang(struct note *note, struct slice name)
{
    struct intake *intake = note->cluster->intake;
    char *key = text_format("%.*s/%.*s", SLICE_ARGS(note->object->namespace), SLICE_ARGS(name));
    struct cohort *gang = map_get(&intake->gangs, slice_of(key));
    if (gang) {
        free(key);
    } else {
        gang = MEMORY_NEW(struct cohort);
        gang->key = key;
        list_init(&gang->pods);
        list_init(&gang->link);
        map_put(&intake->gangs, slice_of(key), gang);
    }
    note->gang = gang;
    list_append(&gang->pods, &note->gang_link);
    stir_gang(note->cluster, gang);
}

bool intake_is_for_tutti(const struct note *pod)
{
    return cluster_may(pod->cluster, RIGHT_BIND) && !note_pod(pod)->has_other_gates &&
           slice_is(note_pod(pod)->scheduler, pod->cluster->settings->scheduler_name);
}

static enum party_kind kind_of(const struct note *note)
{
    if (note->object->kind != KUBE_POD)
        return note->object->kind == KUBE_JOB ? PARTY_JOB : PARTY_WORKLOAD;
    if (note->dock || !cluster_may(note->cluster, RIGHT_BIND))
        return PARTY_WATCHED;
    return intake_is_for_tutti(note)      ? PARTY_BOUND
           : note_pod(note)->has_our_gate ? PARTY_GATED
                                          : PARTY_WATCHED;
}

uint64_t intake_digest(const struct note *note, enum party_kind kind)
{
    const struct kube_object *object = note->object;
    if (object->kind != KUBE_POD)
        return kube_batch_digest(object);
    uint64_t digest = kube_needs_digest(&note_pod(note)->needs) +
                      (uint64_t)kube_pod_gpu_milli(&note->cluster->world, note_pod(note));
    if (kind == PARTY_WATCHED || note->dock)
        return digest;
    const struct slice parts[] = {object->spec, object->annotations,
                                  kube_label(object->labels, KUBE_GANG_LABEL)};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        digest = XXH64(parts[i].data, parts[i].size, digest);
    return digest;
}

bool intake_has_consumer_of(const struct note *note, const struct job *job)
{
    return slice_is(slice_of(cluster_consumer(note->cluster, note->object->namespace)),
                    job_consumer(job));
}

bool intake_still_holds(const struct note *note, enum party_kind kind, const struct job *job)
{
    return kind == kind_of(note) && intake_has_consumer_of(note, job);
}

/* Puts pods that are alike together, and keeps their order otherwise. */
static kube_part_array group_parts(struct note **pods, size_t count)
{
    kube_part_array parts = {0};
    for (size_t first = 0, end; first < count; first = end) {
        struct kube_world *world = &pods[first]->cluster->world;
        end = first + 1;
        for (size_t i = end; i < count && parts.count <= KUBE_MOST_PARTS; i++) {
            struct note *other = pods[i];
            if (!kube_pods_are_alike(world, note_pod(pods[first]), note_pod(other)))
                continue;
            memmove((void *)&pods[end + 1], (void *)&pods[end], (i - end) * sizeof(*pods));
            pods[end++] = other;
        }
        ARRAY_PUSH(&parts, (struct kube_part){note_pod(pods[first]), (int64_t)(end - first)});
    }
    return parts;
}

struct fence *intake_fence(enum party_kind kind, struct note *const *notes, size_t count)
{
    note_array own = {0};
    for (size_t i = 0; i < count && notes[i] && !notes[i]->dock; i++)
        ARRAY_PUSH(&own, notes[i]);
    kube_part_array parts = {0};
    if (count && own.count == count)
        parts =
            kind == PARTY_JOB ? kube_batch_parts(notes[0]->object) : group_parts(own.items, count);
    struct fence *fence =
        parts.count ? kube_draft_fence(&notes[0]->cluster->world, parts.items, parts.count) : NULL;
    if (kind == PARTY_JOB)
        kube_batch_free_parts(&parts);
    ARRAY_FREE(&parts);
    ARRAY_FREE(&own);
    return fence;
}

/* Should its job keep ending at once, it must not hold up the broker. */
static bool is_restless(struct note *note)
{
    note->submissions = note->submitted_in == note->cluster->settlings ? note->submissions + 1 : 1;
    note->submitted_in = note->cluster->settlings;
    if (note->submissions > MOST_SUBMISSIONS)
        note_back_off(note);
    return note->submissions > MOST_SUBMISSIONS;
}

static bool submit(struct note *const *notes, size_t count, const kube_part_array *parts,
                   const char *name, struct error *error)
{
    struct cluster *cluster = notes[0]->cluster;
    const struct kube_object *first = notes[0]->object;
    enum party_kind kind = kind_of(notes[0]);
    if (is_restless(notes[0]))
        return true;
    struct job *job = job_create();
    struct request *request = &job->request;
    job->user = cluster_account(cluster, first->namespace);
    request->name = text_format("%.*s", MOST_JOB_NAME_BYTES, name);
    request->consumer = text_copy(cluster_consumer(cluster, first->namespace));
    if (kind == PARTY_WATCHED || kind == PARTY_WORKLOAD) {
        kube_draft_watched(&cluster->world, parts->items, parts->count, request);
        return parties_submit(cluster, job, kind, notes, count, error);
    }
    if (!kube_draft_placed(&cluster->world, parts->items, parts->count,
                           kind == PARTY_JOB ? first->annotations : (struct slice){0}, request,
                           error)) {
        job_destroy(job);
        return false;
    }
    request->requeue = kind == PARTY_JOB;
    job->guest.fence = kube_draft_fence(&cluster->world, parts->items, parts->count);
    return parties_submit(cluster, job, kind, notes, count, error);
}

static void refuse(struct note *note, const char *reason)
{
    events_tell(note, true, "FailedScheduling", "%s", reason);
}

static void submit_pods(struct note **pods, size_t count, const char *name)
{
    struct error error;
    kube_part_array parts = group_parts(pods, count);
    bool ok = submit(pods, count, &parts, name, &error);
    for (size_t i = 0; !ok && i < count && kind_of(pods[0]) != PARTY_WATCHED; i++) {
        refuse(pods[i], error.message);
        note_back_off(pods[i]);
    }
    ARRAY_FREE(&parts);
}

static bool check_consumer(struct note *note)
{
    if (cluster_consumer(note->cluster, note->object->namespace))
        return true;
    refuse(note, "its namespace maps to no consumer; add it to the cluster's `namespaces`");
    return false;
}

static bool check_constraints(struct note *note, const struct kube_pod *pod)
{
    struct error error;
    if (kube_can_evaluate(&note->cluster->world, pod, &error))
        return true;
    events_tell(note, true, "FailedScheduling",
                "tutti cannot evaluate %s, so it does not bind the pod; make it with the default "
                "scheduler and the scheduling gate " KUBE_GATE,
                error.message);
    note_rest(note, SECOND_LOOK_MS);
    return false;
}

/* For one that has no node, and is tutti's to bind or to let go. */
static bool is_ready(struct note *note)
{
    return note_is_due(note) && check_consumer(note) &&
           (kind_of(note) == PARTY_GATED || check_constraints(note, note_pod(note)));
}

static bool is_pending(const struct note *note)
{
    const struct kube_pod *pod = note_pod(note);
    return !note->dock && !note->party && !pod->object.is_deleting && !kube_pod_has_ended(pod) &&
           !pod->has_other_gates;
}

static void review_pod(struct note *note)
{
    const struct kube_pod *pod = note_pod(note);
    struct slice gang;
    int64_t size;
    struct error error;
    bool is_sound = kube_gang_of(pod, &gang, &size, &error);
    if (is_sound && size > 1)
        join_gang(note, gang);
    if (note->party || kube_pod_has_ended(pod) || kube_pod_is_placeholder(pod) ||
        parties_seat(note))
        return;
    const struct machine *machine = note->dock ? dock_machine(note->dock) : NULL;
    if (note->dock ? !machine || !machine->up : !is_pending(note))
        return;
    if (kind_of(note) == PARTY_WATCHED) {
        if (cluster_consumer(note->cluster, pod->object.namespace))
            submit_pods(&note, 1, pod->object.key);
    } else if (!is_sound) {
        refuse(note, error.message);
    } else if (size == 1 && is_ready(note)) {
        submit_pods(&note, 1, pod->object.key);
    }
}

static void review_batch(struct note *note)
{
    const struct kube_object *object = note->object;
    enum kube_batch_state state = kube_batch_state(object);
    bool is_job = object->kind == KUBE_JOB;
    if (is_job && state == BATCH_STARTED && !note->told)
        events_tell(note, true, "NotSuspended",
                    "it is running, so tutti only counts its pods; make it with `suspend: true`");
    if (state != BATCH_WAITING || !note_is_due(note) ||
        !(is_job ? check_consumer(note)
                 : cluster_consumer(note->cluster, object->namespace) != NULL))
        return;
    struct error error;
    kube_part_array parts = kube_batch_parts(object);
    const struct cluster_settings *settings = note->cluster->settings;
    bool would_bind = is_job && parts.count && !settings->webhook &&
                      slice_is(parts.items->pod->scheduler, settings->scheduler_name);
    bool is_sound = parts.count && (!would_bind || check_constraints(note, parts.items->pod));
    if (is_sound && !submit(&note, 1, &parts, object->key, &error) && is_job) {
        refuse(note, error.message);
        note_back_off(note);
    }
    kube_batch_free_parts(&parts);
}

void intake_review(struct note *note)
{
    intake_forget(note);
    if (note->object->kind == KUBE_POD)
        review_pod(note);
    else if (!note->party)
        review_batch(note);
}

static int compare_names(const void *a, const void *b)
{
    return strverscmp((*(struct note *const *)a)->object->key,
                      (*(struct note *const *)b)->object->key);
}

/* Whether it has its place, or has done its part, so that `pending` need not wait for another. */
static bool counts_as_placed(const struct note *note, const struct note *pending)
{
    const struct kube_pod *pod = note_pod(note);
    const struct job *job = note->party ? party_job(note->party) : NULL;
    if (pod->phase == PHASE_SUCCEEDED)
        return pod->object.owner_uid.size &&
               slice_equal(pod->object.owner_uid, pending->object->owner_uid);
    return !kube_pod_has_ended(pod) && !pod->object.is_deleting &&
           (job ? job->state != JOB_STOPPING : note->dock != NULL);
}

static void review_gang(struct cohort *gang)
{
    note_array ready = {0};
    LIST_EACH (struct note, note, &gang->pods, gang_link) {
        if (is_pending(note) && kind_of(note) != PARTY_WATCHED && is_ready(note))
            ARRAY_PUSH(&ready, note);
    }
    if (!ready.count)
        return;
    qsort((void *)ready.items, ready.count, sizeof(*ready.items), compare_names);
    struct slice name;
    int64_t size, placed = 0;
    kube_gang_of(note_pod(ready.items[0]), &name, &size, &(struct error){0});
    LIST_EACH (struct note, note, &gang->pods, gang_link)
        placed += counts_as_placed(note, ready.items[0]);
    size_t needed = size > placed ? (size_t)(size - placed) : 1, first = 0;
    bool is_mixed = false;
    ARRAY_EACH (note, &ready)
        is_mixed |=
            kind_of(*note) != kind_of(ready.items[0]) ||
            kube_wishes_digest(note_pod(*note)) != kube_wishes_digest(note_pod(ready.items[0]));
    for (; !is_mixed && first + needed <= ready.count; first += needed, needed = 1)
        submit_pods(ready.items + first, needed, gang->key);
    for (size_t i = first; i < ready.count; i++) {
        if (is_mixed)
            refuse(ready.items[i],
                   "its gang's pods disagree; give all the same schedulerName, gate and " KUBE_GROUP
                   " annotations");
        else
            events_tell(ready.items[i], false, "WaitingForGang",
                        "it waits for the rest of its gang of %" PRId64, size);
    }
    ARRAY_FREE(&ready);
}

bool intake_settle(struct cluster *cluster)
{
    struct intake *intake = cluster->intake;
    bool has_any = !list_is_empty(&intake->stirred);
    for (struct list *link; (link = list_pop(&intake->stirred));) {
        struct cohort *gang = CONTAINER_OF(link, struct cohort, link);
        if (list_is_empty(&gang->pods))
            destroy_gang(map_remove(&intake->gangs, slice_of(gang->key)));
        else
            review_gang(gang);
    }
    return has_any;
}
