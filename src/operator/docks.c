#include "operator/docks.h"

#include <xxhash.h>

#include "base/text.h"
#include "kube/fence.h"
#include "kube/selector.h"
#include "kube/shares.h"
#include "kube/values.h"
#include "operator/members.h"
#include "operator/parties.h"
#include "os/clock.h"
#include "schedule/guests.h"

#define BOOT_ID "node" /* a reboot shows in its pods' statuses */

enum {
    SHUNNED_MS = 10000
};

struct dock {
    struct cluster *cluster;
    char *name;
    struct list pods;
    struct list link; /* among the stirred, or the shunned */
    bool is_stirred;
    const struct kube_node *node;
    struct machine *machine;
    uint64_t described; /* a digest of what the ontology was last told */
    int64_t shunned_until_ms;
};

struct docks {
    struct map by_name;
    struct list stirred;
    struct list shunned;
    bool has_strays; /* hosts from before may be nodes no more */
};

struct docks *docks_create(void)
{
    struct docks *docks = MEMORY_NEW(struct docks);
    list_init(&docks->stirred);
    list_init(&docks->shunned);
    return docks;
}

static void destroy(struct dock *dock)
{
    list_remove(&dock->link);
    free(dock->name);
    free(dock);
}

void docks_destroy(struct docks *docks)
{
    MAP_EACH (entry, &docks->by_name)
        destroy(entry->value);
    map_free(&docks->by_name);
    free(docks);
}

const struct kube_node *dock_node(const struct dock *dock)
{
    return dock->node;
}

struct machine *dock_machine(const struct dock *dock)
{
    return dock->machine && dock->machine->node ? dock->machine : NULL;
}

void dock_stir(struct dock *dock)
{
    if (dock->is_stirred)
        return;
    dock->is_stirred = true;
    list_remove(&dock->link);
    list_append(&dock->cluster->docks->stirred, &dock->link);
    cluster_stir(dock->cluster);
}

static struct dock *find_or_add(struct cluster *cluster, struct slice name)
{
    struct dock *dock = map_get(&cluster->docks->by_name, name);
    if (dock)
        return dock;
    dock = MEMORY_NEW(struct dock);
    *dock = (struct dock){cluster, slice_copy(name)};
    list_init(&dock->pods);
    list_init(&dock->link);
    map_put(&cluster->docks->by_name, slice_of(dock->name), dock);
    return dock;
}

void docks_stir_named(struct cluster *cluster, struct slice name)
{
    struct dock *dock = find_or_add(cluster, name);
    dock->node = kube_node_of(kube_world_find(&cluster->world, KUBE_NODE, (struct slice){0}, name));
    dock_stir(dock);
}

void docks_stir_all(struct cluster *cluster)
{
    cluster->docks->has_strays = true;
    MAP_EACH (entry, &cluster->docks->by_name) {
        ((struct dock *)entry->value)->described = 0;
        dock_stir(entry->value);
    }
}

void docks_lose_node(struct cluster *cluster, const struct kube_object *node)
{
    struct dock *dock = find_or_add(cluster, node->name);
    if (dock_machine(dock))
        dock->machine->node->subject = NULL;
}

void docks_note_volume(struct cluster *cluster, const struct kube_object *object)
{
    const struct pod_settings *run = &cluster->settings->run;
    struct slice claim =
        object->kind == KUBE_CLAIM ? object->name : json_peek_word(object->spec, "claimRef.name");
    if (run->volume_claim && slice_is(claim, run->volume_claim))
        docks_stir_all(cluster);
}

void docks_lodge(struct note *pod)
{
    if (pod->dock || !note_pod(pod)->node_name.size)
        return;
    pod->dock = find_or_add(pod->cluster, note_pod(pod)->node_name);
    list_append(&pod->dock->pods, &pod->dock_link);
}

void docks_dislodge(struct note *pod)
{
    list_remove(&pod->dock_link);
    if (pod->dock)
        dock_stir(pod->dock);
}

void dock_shun(struct dock *dock)
{
    dock->shunned_until_ms = clock_steady_ms() + SHUNNED_MS;
    dock_stir(dock);
}

void docks_tick(struct cluster *cluster)
{
    LIST_EACH (struct dock, dock, &cluster->docks->shunned, link)
        dock_stir(dock);
}

void docks_forget_machine(struct scheduler *scheduler, struct machine *machine)
{
    kube_describe_node(NULL, NULL, NULL, scheduler->fleet.ontology, machine->entity);
    scheduler_host_forget(scheduler, machine, clock_wall_ms());
}

/* An agent that only observes may share the host, and adds what it senses. */
static struct machine *claim(struct dock *dock)
{
    struct cluster *cluster = dock->cluster;
    char *name = text_format("%s%s", dock->name, cluster->settings->host_suffix);
    struct machine *machine =
        fleet_add(&cluster->scheduler->fleet, slice_of(name), clock_wall_ms());
    free(name);
    bool is_free = machine->node ? strcmp(machine->node->cluster, cluster->name) == 0
                                 : !machine->boot_id || machine->only_observes;
    if (is_free) {
        scheduler_make_node(cluster->scheduler, machine, cluster->name);
        return machine;
    }
    char *text = text_format("its node %s is left out, since %s%s has a host of that name; give "
                             "the cluster a host_suffix%s",
                             machine->name, machine->node ? "cluster " : "an agent",
                             machine->node ? machine->node->cluster : "",
                             machine->node ? "" : ", or start the agent with --observe");
    cluster_complain(cluster, "names", text);
    free(text);
    return NULL;
}

/* Whether a request's pod there could mount the claim; or there is none. */
static bool reaches_claim(const struct dock *dock)
{
    struct cluster *cluster = dock->cluster;
    const struct pod_settings *run = &cluster->settings->run;
    struct slice reach = {0};
    struct error error;
    bool has_volume = !run->volume_claim ||
                      kube_claim_reach(&cluster->world, slice_of(run->namespace),
                                       slice_of(run->volume_claim), &reach, &error) ||
                      error_prefix(&error, "no request runs as a pod, for lack of its volume");
    cluster_complain(cluster, "volume", has_volume ? NULL : error.message);
    return has_volume && kube_node_fits(dock->node, reach);
}

static bool takes_requests(const struct dock *dock)
{
    const struct pod_settings *run = &dock->cluster->settings->run;
    return dock->shunned_until_ms <= clock_steady_ms() &&
           kube_node_is_tolerated(dock->node, json_peek(slice_of(run->spec), "tolerations")) &&
           kube_labels_include(dock->node->object.labels,
                               json_peek(slice_of(run->spec), "nodeSelector"));
}

/* One that is stirred has yet to be judged, and its dock is stirred again then. */
static void withhold(const struct dock *dock, struct cluster_node *host, double *extras)
{
    const struct cluster_settings *settings = dock->cluster->settings;
    LIST_EACH (struct note, note, &dock->pods, dock_link) {
        const struct kube_pod *pod = note_pod(note);
        struct assets excess = note->party ? parties_excess(note) : (struct assets){0};
        assets_add(&host->withheld, &excess, 1);
        if (note->party || note->is_member || note->is_stirred || kube_pod_has_ended(pod))
            continue;
        struct assets assets = pod->needs.assets;
        assets.of[ASSET_GPU] *= !kube_pod_is_placeholder(pod) && !kube_pod_has_share(pod);
        assets_add(&host->withheld, &assets, 1);
        host->most_members--;
        ARRAY_EACH (extra, &pod->needs.extras) {
            for (size_t i = 0; i < settings->resources.count; i++)
                extras[i] +=
                    strcmp(settings->resources.items[i].name, extra->name) ? 0 : extra->amount;
        }
    }
}

/* The GPUs that are shared out, beyond what is granted to parties. Shares may be spread more thinly
 * than the ledger has them, and no whole GPU can be had where a placeholder holds one. */
static int64_t withhold_shared(const struct dock *dock)
{
    const struct cluster *cluster = dock->cluster;
    bool is_granted[FLEET_MAX_GPU_INDEX] = {0};
    int64_t strangers_milli = 0, unexplained = 0;
    LIST_EACH (struct note, note, &dock->pods, dock_link) {
        const struct kube_pod *pod = note_pod(note);
        if (kube_pod_has_ended(pod))
            continue;
        unexplained += kube_pod_is_placeholder(pod) && pod->needs.make;
        if (!kube_pod_has_share(pod))
            continue;
        if (!note->party && !note->is_stirred)
            strangers_milli += kube_pod_gpu_milli(&cluster->world, pod);
        const struct grant *grant = note->party ? parties_grant(note) : NULL;
        for (size_t i = 0; grant && i < grant->gpus.count; i++) {
            unexplained -= !is_granted[grant->gpus.items[i].index];
            is_granted[grant->gpus.items[i].index] = true;
        }
    }
    bool places = cluster_may(cluster, RIGHT_BIND) || cluster_may(cluster, RIGHT_RUN);
    return places && 1000 * unexplained > strangers_milli ? 1000 * unexplained : strangers_milli;
}

static void restate(struct dock *dock)
{
    struct cluster *cluster = dock->cluster;
    const struct kube_node *node = dock->node;
    struct cluster_node *host = dock->machine->node;
    bool may_run = cluster_may(cluster, RIGHT_RUN) && reaches_claim(dock);
    bool has_volume = may_run && cluster->settings->run.volume_claim && cluster->site->volume;
    struct cluster_node next = {host->cluster,
                                host->realm,
                                node->allocatable,
                                {{0}},
                                node->most_pods,
                                node->is_cordoned,
                                false,
                                may_run && takes_requests(dock),
                                node};
    size_t count = cluster->settings->resources.count;
    double *extras = memory_zeroed(count, sizeof(*extras));
    withhold(dock, &next, extras);
    next.withheld.of[ASSET_GPU] += withhold_shared(dock);
    uint64_t digest = XXH64(extras, count * sizeof(*extras), node->digest + has_volume) | 1;
    bool has_changed = digest != dock->described || host->is_unseen ||
                       host->most_members != next.most_members ||
                       host->takes_requests != next.takes_requests ||
                       memcmp(&host->withheld, &next.withheld, sizeof(next.withheld)) != 0;
    struct ontology *ontology = cluster->scheduler->fleet.ontology;
    if (digest != dock->described)
        kube_describe_node(&cluster->world, node, extras, ontology, dock->machine->entity);
    if (digest != dock->described && has_volume)
        kube_describe_volume(cluster->site->volume, ontology, dock->machine->entity);
    dock->described = digest;
    *host = next;
    if (has_changed)
        scheduler_host_changed(cluster->scheduler, dock->machine);
    free(extras);
}

/* Guests are reported as running, and their parties then say otherwise if need be. */
static void bring_up(struct dock *dock)
{
    struct cluster *cluster = dock->cluster;
    ARRAY(struct member_report) reports = {0};
    GRANT_EACH (grant, dock->machine) {
        const struct member *member = member_of(grant);
        const struct job *job = job_of(member->allocation);
        struct member_report report = {{job->id, job->attempt, member->rank}, MEMBER_RUNNING};
        if (member->rank != MEMBER_NO_RANK && !member->ended &&
            (job->guest.role || members_account_for(cluster, &report)))
            ARRAY_PUSH(&reports, report);
    }
    scheduler_host_up(cluster->scheduler, dock->machine,
                      &(struct registration){BOOT_ID, .reports = reports.items, reports.count},
                      clock_wall_ms());
    ARRAY_FREE(&reports);
    LIST_EACH (struct note, pod, &dock->pods, dock_link)
        note_stir(pod);
}

static void settle(struct dock *dock)
{
    struct cluster *cluster = dock->cluster;
    if (!dock->node && dock_machine(dock))
        docks_forget_machine(cluster->scheduler, dock->machine);
    if (!dock_machine(dock)) {
        dock->machine = dock->node ? claim(dock) : NULL;
        dock->described = 0;
    }
    if (!dock->node && list_is_empty(&dock->pods)) {
        destroy(map_remove(&cluster->docks->by_name, slice_of(dock->name)));
        return;
    }
    if (!dock->node || !dock->machine)
        return;
    restate(dock);
    if (dock->node->is_ready && (!dock->machine->up || dock->machine->only_observes))
        bring_up(dock);
    else if (!dock->node->is_ready && dock->machine->up)
        scheduler_host_down(cluster->scheduler, dock->machine, clock_wall_ms());
    if (dock->shunned_until_ms > clock_steady_ms())
        list_append(&cluster->docks->shunned, &dock->link);
}

static bool is_ours(const struct cluster *cluster, const struct machine *machine)
{
    return machine && machine->node && strcmp(machine->node->cluster, cluster->name) == 0;
}

void docks_settle(struct cluster *cluster)
{
    struct docks *docks = cluster->docks;
    if (docks->has_strays)
        cluster_complain(cluster, "names", NULL);
    for (struct list *link; (link = list_pop(&docks->stirred));) {
        struct dock *dock = CONTAINER_OF(link, struct dock, link);
        dock->is_stirred = false;
        settle(dock);
    }
    for (size_t i = 0; docks->has_strays && i < cluster->scheduler->fleet.machines.count; i++) {
        struct machine *machine = cluster->scheduler->fleet.machines.items[i];
        if (is_ours(cluster, machine) && !machine->node->subject)
            docks_forget_machine(cluster->scheduler, machine);
    }
    docks->has_strays = false;
}

void docks_lose_sight(struct cluster *cluster)
{
    ARRAY_EACH (machine, &cluster->scheduler->fleet.machines) {
        if (!is_ours(cluster, *machine) || (*machine)->node->is_unseen)
            continue;
        (*machine)->node->is_unseen = true;
        (*machine)->node->subject = NULL;
        scheduler_host_down(cluster->scheduler, *machine, clock_wall_ms());
    }
}
