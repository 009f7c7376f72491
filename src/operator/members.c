#include "operator/members.h"

#include "base/text.h"
#include "kube/draft.h"
#include "kube/fence.h"
#include "kube/manifest.h"
#include "kube/selector.h"
#include "operator/docks.h"
#include "operator/pod_user.h"
#include "os/clock.h"

enum {
    MOST_TRIES = 30, /* a second apart */
};

/* A pod, and then its Secret, which has to name the pod's uid. */
struct launch {
    struct cluster *cluster;
    struct member_id id;
    char *name;
    char *namespace;
    struct buffer order;
    struct buffer pod;
    char *uid; /* once it has been made */
    struct kube_call *call;
    int tries;
};

struct members {
    struct map launches; /* by id */
};

struct members *members_create(void)
{
    return MEMORY_NEW(struct members);
}

void members_destroy(struct members *members)
{
    map_free(&members->launches);
    free(members);
}

static void free_launch(struct launch *launch)
{
    kube_api_cancel(&launch->call);
    buffer_free(&launch->order);
    buffer_free(&launch->pod);
    free(launch->name);
    free(launch->namespace);
    free(launch->uid);
    free(launch);
}

static void drop_launch(struct cluster *cluster, struct member_id id)
{
    struct launch *launch = map_remove(&cluster->members->launches, member_id_key(&id));
    if (launch)
        free_launch(launch);
}

void members_let_go(struct cluster *cluster)
{
    MAP_EACH (entry, &cluster->members->launches)
        free_launch(entry->value);
    map_free(&cluster->members->launches);
}

static struct slice namespace_of(const struct cluster *cluster, const struct job *job)
{
    return slice_of(cluster_has_job(cluster, job) ? strchr(job->user, '/') + 1
                                                  : cluster->settings->run.namespace);
}

struct kube_pod *members_find_pod(const struct cluster *cluster, struct member_id id)
{
    const struct job *job = scheduler_find(cluster->scheduler, id.job);
    char *name = kube_member_name(cluster->site->name, id);
    struct kube_object *pod =
        job ? kube_world_find(&cluster->world, KUBE_POD, namespace_of(cluster, job), slice_of(name))
            : NULL;
    free(name);
    return kube_pod_of(pod);
}

const struct job *members_job(const struct note *pod)
{
    struct member_id id;
    return pod->object->kind == KUBE_POD &&
                   kube_member_of(note_pod(pod), pod->cluster->site->name, &id)
               ? scheduler_find(pod->cluster->scheduler, id.job)
               : NULL;
}

static void report(struct cluster *cluster, struct member_report report)
{
    const struct member *member = scheduler_live_member(cluster->scheduler, report.id);
    drop_launch(cluster, report.id);
    if (member)
        scheduler_report(cluster->scheduler, member->grant.machine, &report, clock_wall_ms());
    cluster_stir(cluster);
}

static void fail(struct cluster *cluster, struct member_id id, const char *cause)
{
    report(cluster, member_report_end(id, MEMBER_EXITED, MEMBER_EXIT_OURS,
                                      "could not be started as a pod: %s", cause));
    members_note_end(cluster, id);
}

static void advance(struct launch *launch);

static void on_made(void *context, const struct kube_reply *reply)
{
    struct launch *launch = context;
    struct cluster *cluster = launch->cluster;
    bool exists = reply->status == 409;
    cluster_note_reply(cluster, launch->uid ? "create secrets" : "create pods", reply);
    if (launch->uid && (exists || kube_succeeded(reply))) {
        drop_launch(cluster, launch->id);
    } else if (kube_succeeded(reply)) {
        launch->uid = slice_copy(json_peek_word(reply->body, "metadata.uid"));
        advance(launch);
    } else if ((!exists && !kube_may_pass(reply)) || ++launch->tries == MOST_TRIES) {
        fail(cluster, launch->id, reply->message);
    }
}

static void advance(struct launch *launch)
{
    const struct kube_pod *pod = members_find_pod(launch->cluster, launch->id);
    struct kube_order order = {"POST", .urgency = KUBE_USUAL, .done = on_made, launch};
    if (pod && !launch->uid)
        launch->uid = text_copy(pod->object.uid);
    kube_kind_path(&order.path, launch->uid ? KUBE_SECRET : KUBE_POD, 0,
                   slice_of(launch->namespace), (struct slice){0});
    if (launch->uid)
        kube_write_secret(&(struct kube_launch){buffer_slice(&launch->order),
                                                launch->cluster->site->name, launch->name},
                          slice_of(launch->uid), &order.body);
    else
        buffer_append_slice(&order.body, buffer_slice(&launch->pod));
    kube_api_call(launch->cluster->api, order, &launch->call);
}

void members_tick(struct cluster *cluster)
{
    MAP_EACH (entry, &cluster->members->launches) {
        if (!((struct launch *)entry->value)->call)
            advance(entry->value);
    }
}

static void put_extras(const struct cluster *cluster, const struct grant *grant, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    for (size_t i = 0; grant->extras && i < grant->extras->reserves.count; i++) {
        const struct reserve *reserve = &grant->extras->reserves.items[i];
        ARRAY_EACH (alias, &cluster->settings->resources) {
            if (alias->resource == reserve->resource)
                msgpack_put_double(msgpack_field(map, alias->name),
                                   reserve->amount /
                                       kube_in_unit(cluster->world.schema, alias->resource, 1));
        }
    }
}

static bool write_pod(struct launch *launch, const struct member *member, struct error *error)
{
    struct cluster *cluster = launch->cluster;
    const struct job *job = job_of(member->allocation);
    const char *claim = cluster->settings->run.volume_claim;
    struct buffer extras = {0};
    struct slice reach;
    struct kube_launch own = {buffer_slice(&launch->order),
                              cluster->site->name,
                              launch->name,
                              member->grant.machine->node->subject,
                              cluster->settings,
                              .keeps_workdir = cluster_has_job(cluster, job)};
    if (claim &&
        kube_claim_reach(&cluster->world, slice_of(launch->namespace), slice_of(claim), &reach,
                         error) &&
        kube_node_fits(own.node, reach))
        own.volume = cluster->site->volume;
    if (msgpack_get_bytes(msgpack_get(own.order, "server"), "cache").size)
        return error_invalid(error,
                             "kv_cache needs an agent; add `!defined(cluster)` to its resReq");
    if (msgpack_get_bytes(msgpack_get(own.order, "server"), "model").size && !own.volume)
        return error_invalid(error,
                             "its model is on the volume; give the cluster run.volume_claim");
    struct pod_user user = {.id = -1};
    if (own.volume && !own.keeps_workdir && job->user && !pod_user_find(&user, job->user, error))
        return false;
    own.user = user.id;
    own.group = user.group;
    own.groups = user.groups.items;
    own.group_count = user.groups.count;
    put_extras(cluster, &member->grant, &extras);
    own.extras = buffer_slice(&extras);
    kube_write_pod(&own, &launch->pod);
    ARRAY_FREE(&user.groups);
    buffer_free(&extras);
    return true;
}

static void begin_launch(struct cluster *cluster, const struct member *member, struct member_id id,
                         struct slice order)
{
    const struct kube_pod *pod = members_find_pod(cluster, id);
    struct error error;
    if (map_get(&cluster->members->launches, member_id_key(&id)) ||
        !member->grant.machine->node->subject || (pod && pod->phase != PHASE_PENDING))
        return;
    struct launch *launch = MEMORY_NEW(struct launch);
    *launch = (struct launch){cluster, id, kube_member_name(cluster->site->name, id),
                              slice_copy(namespace_of(cluster, job_of(member->allocation)))};
    buffer_append_slice(&launch->order, order);
    map_put(&cluster->members->launches, member_id_key(&launch->id), launch);
    if (write_pod(launch, member, &error))
        advance(launch);
    else
        fail(cluster, id, error.message);
}

/* A pod that turns up after its member was said never to have started is then deleted. */
void members_order(struct cluster *cluster, const struct effect *effect, struct slice launch)
{
    const struct member *member = scheduler_live_member(cluster->scheduler, effect->member);
    const struct kube_pod *pod = members_find_pod(cluster, effect->member);
    if (member && effect->type == EFFECT_LAUNCH) {
        begin_launch(cluster, member, effect->member, launch);
    } else if (member && effect->type == EFFECT_STOP && !pod) {
        report(cluster, member_report_end(effect->member, MEMBER_LOST, 0, "never started"));
    } else if (pod && effect->type == EFFECT_STOP) {
        struct note *note = note_of(&pod->object);
        note->owed = effect->mode == STOP_KILL || note->owed == SENT_KILL ? SENT_KILL : SENT_STOP;
        note_stir(note);
    }
}

void members_note_end(struct cluster *cluster, struct member_id id)
{
    const struct kube_pod *pod = members_find_pod(cluster, id);
    if (pod)
        note_stir(note_of(&pod->object));
}

/* One whose pod is missing may have run, so it does not start again as the same attempt; unless
 * it has been waiting for rank 0. */
bool members_account_for(struct cluster *cluster, struct member_report *report)
{
    const struct kube_pod *pod = members_find_pod(cluster, report->id);
    const struct kube_pod *first =
        members_find_pod(cluster, (struct member_id){report->id.job, report->id.attempt, 0});
    bool is_yet_to_start = first && first->phase == PHASE_PENDING;
    if (!pod && !is_yet_to_start &&
        !map_get(&cluster->members->launches, member_id_key(&report->id)))
        *report = member_report_end(report->id, MEMBER_LOST, 0, "lost its pod");
    return !pod || pod->phase != PHASE_PENDING;
}

static void on_deleted(void *context, const struct kube_reply *reply)
{
    struct note *note = context;
    cluster_note_reply(note->cluster, "delete pods", reply);
    if (kube_succeeded(reply) || reply->status == 404 || reply->status == 409)
        return;
    note->sent = SENT_NOTHING;
    note_back_off(note);
}

/* With a grace of 0, its object would go before its processes. */
static void delete_pod(struct note *note, enum sending sending)
{
    if (note->sent >= sending || !note_is_due(note))
        return;
    struct kube_order order = {"DELETE", cluster_path(note->cluster, note->object, ""),
                               .urgency = KUBE_URGENT, .done = on_deleted, note};
    buffer_printf(&order.body, "{\"preconditions\":{\"uid\":\"%s\"}%s}", note->object->uid,
                  sending == SENT_KILL ? ",\"gracePeriodSeconds\":1" : "");
    kube_api_cancel(&note->call);
    note->sent = sending;
    kube_api_call(note->cluster->api, order, &note->call);
}

/* Its pod is kept for its log, but its environment is not. */
static void clear_up(struct note *note)
{
    int64_t now_ms = clock_steady_ms();
    if (!note->ended_at_ms) {
        struct kube_order order = {"DELETE", .urgency = KUBE_USUAL};
        kube_kind_path(&order.path, KUBE_SECRET, 0, note->object->namespace, note->object->name);
        kube_api_call(note->cluster->api, order, NULL);
        note->ended_at_ms = now_ms;
    }
    int64_t left_ms = note->ended_at_ms + note->cluster->settings->run.keep_ms - now_ms;
    if (left_ms > 0)
        note_rest(note, left_ms);
    else
        delete_pod(note, SENT_STOP);
}

static const struct member *member_for(const struct note *note, struct member_id id)
{
    const struct member *member = scheduler_live_member(note->cluster->scheduler, id);
    return member && note->dock && member->grant.machine == dock_machine(note->dock) &&
                   slice_equal(note->object->namespace,
                               namespace_of(note->cluster, job_of(member->allocation)))
               ? member
               : NULL;
}

/* A pod that is soon done may never be seen to run, and its gang has been waiting all the same. */
static void tell_address(struct note *note, struct member_id id)
{
    const struct clusters_site *site = note->cluster->site;
    const struct job *job = scheduler_find(note->cluster->scheduler, id.job);
    if (note->has_told_address || !kube_pod_whereabouts(note_pod(note)).size || !job)
        return;
    note->has_told_address = true;
    site->relaunch(site->context, job);
    site->recast(site->context);
}

/* Anyone can give a pod such a name. */
static bool may_have_made(const struct note *note, struct member_id id)
{
    const struct cluster *cluster = note->cluster;
    const struct job *job = scheduler_find(cluster->scheduler, id.job);
    return cluster_may(cluster, RIGHT_RUN) &&
           slice_equal(note->object->namespace, job && !job->guest.role
                                                    ? namespace_of(cluster, job)
                                                    : slice_of(cluster->settings->run.namespace));
}

bool members_review(struct note *note)
{
    struct cluster *cluster = note->cluster;
    const struct kube_pod *pod = note_pod(note);
    struct member_id id;
    if (!kube_member_of(pod, cluster->site->name, &id))
        return false;
    const struct member *member = member_for(note, id);
    note->is_member = false;
    if (!member && !may_have_made(note, id))
        return false;
    bool leads = member && id.rank == 0;
    struct member_report news = kube_member_report(pod, id, false);
    if (member && news.fate != MEMBER_RUNNING) {
        if (news.fate == MEMBER_LOST && !pod->object.is_deleting)
            dock_shun(note->dock);
        report(cluster, news);
        member = NULL;
    }
    note->is_member = member != NULL;
    if (leads && (member || pod->phase == PHASE_SUCCEEDED))
        tell_address(note, id);
    if (kube_pod_has_ended(pod))
        clear_up(note);
    else if (!member || note->owed)
        delete_pod(note, member ? note->owed : SENT_STOP);
    return true;
}

void members_lose_pod(struct note *note)
{
    struct member_id id;
    if (note->cluster->state == CLUSTER_UP &&
        kube_member_of(note_pod(note), note->cluster->site->name, &id) && member_for(note, id))
        report(note->cluster, kube_member_report(note_pod(note), id, true));
}
