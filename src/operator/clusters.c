#include "operator/cluster.h"

#include <inttypes.h>

#include "base/text.h"
#include "kube/quota.h"
#include "kube/values.h"
#include "operator/docks.h"
#include "operator/members.h"
#include "operator/parties.h"
#include "operator/servers.h"
#include "os/clock.h"
#include "schedule/guests.h"

struct clusters *clusters_create(void)
{
    return MEMORY_NEW(struct clusters);
}

void clusters_destroy(struct clusters *clusters)
{
    if (!clusters)
        return;
    ARRAY_EACH (cluster, &clusters->all) {
        map_free(&(*cluster)->world.fences);
        free((*cluster)->name);
        free(*cluster);
    }
    ARRAY_FREE(&clusters->all);
    servers_forget_records(clusters);
    free(clusters);
}

static struct cluster *find_any(const struct clusters *clusters, struct slice name)
{
    ARRAY_EACH (cluster, &clusters->all) {
        if (slice_is(name, (*cluster)->name))
            return *cluster;
    }
    return NULL;
}

struct cluster *clusters_find(const struct clusters *clusters, struct slice name)
{
    struct cluster *cluster = find_any(clusters, name);
    return cluster && cluster->api ? cluster : NULL;
}

struct cluster *clusters_of_machine(const struct clusters *clusters, const struct machine *machine)
{
    return machine && machine->node ? clusters_find(clusters, slice_of(machine->node->cluster))
                                    : NULL;
}

static struct cluster *cluster_of_job(const struct clusters *clusters, const struct job *job)
{
    struct slice account = slice_of(job->user);
    return slice_holds(account, '/') ? clusters_find(clusters, slice_cut(&account, '/')) : NULL;
}

/* Its pods run on, but they count no more. */
static void drop_the_unconfigured(struct clusters *clusters)
{
    struct scheduler *scheduler = clusters->site.scheduler;
    int64_t now_ms = clock_wall_ms();
    ARRAY_EACH (job, &scheduler->jobs) {
        if (!job_has_ended(*job) && node_realm_of_account((*job)->user) &&
            !cluster_of_job(clusters, *job))
            scheduler_dismiss(scheduler, *job, JOB_CANCELLED,
                              "its cluster is no longer in the configuration", now_ms);
    }
    ARRAY_EACH (machine, &scheduler->fleet.machines) {
        if (*machine && (*machine)->node && !clusters_of_machine(clusters, *machine))
            docks_forget_machine(scheduler, *machine);
    }
    servers_drop_unused_records(clusters);
}

static void start_all(struct clusters *clusters, const cluster_settings_array *all)
{
    ARRAY_EACH (settings, all) {
        struct cluster *cluster = find_any(clusters, slice_of(settings->name));
        if (!cluster) {
            cluster = MEMORY_NEW(struct cluster);
            *cluster = (struct cluster){clusters, &clusters->site, clusters->site.scheduler,
                                        .name = text_copy(settings->name)};
            ARRAY_PUSH(&clusters->all, cluster);
        }
        cluster->settings = settings;
        cluster_start(cluster);
    }
    drop_the_unconfigured(clusters);
}

void clusters_begin(struct clusters *clusters, const struct clusters_site *site,
                    const cluster_settings_array *settings)
{
    clusters->site = *site;
    start_all(clusters, settings);
}

void clusters_end(struct clusters *clusters)
{
    ARRAY_EACH (cluster, &clusters->all)
        cluster_stop(*cluster);
}

void clusters_reconfigure(struct clusters *clusters, const cluster_settings_array *settings,
                          bool have_changed)
{
    if (have_changed) {
        clusters_end(clusters);
        start_all(clusters, settings);
        clusters->site.recast(clusters->site.context);
        return;
    }
    ARRAY_EACH (own, settings) {
        struct cluster *cluster = clusters_find(clusters, slice_of(own->name));
        cluster->settings = own;
        cluster_review_all(cluster);
    }
}

static bool is_kept(const struct cluster *cluster, const cluster_settings_array *all)
{
    bool is = false;
    ARRAY_EACH (settings, all)
        is |= strcmp(settings->name, cluster->name) == 0 &&
              strcmp(settings->host_suffix, cluster->settings->host_suffix) == 0 &&
              strcmp(settings->run.namespace, cluster->settings->run.namespace) == 0;
    return is;
}

bool clusters_check_removals(const struct clusters *clusters,
                             const cluster_settings_array *settings, struct error *error)
{
    ARRAY_EACH (machine, &clusters->site.scheduler->fleet.machines) {
        const struct cluster *cluster = clusters_of_machine(clusters, *machine);
        if (!cluster || is_kept(cluster, settings))
            continue;
        GRANT_EACH (grant, *machine) {
            const struct job *job = job_of(member_of(grant)->allocation);
            if (!job->guest.role && job_is_active(job))
                return error_invalid(error,
                                     "the cluster %s cannot be removed, nor its host_suffix or "
                                     "run.namespace changed, while jobs such as %" PRId64
                                     " run there as pods; cancel them, or let them end",
                                     cluster->name, job->id);
        }
    }
    return true;
}

void clusters_order(struct clusters *clusters, const struct effect *effect, struct slice launch)
{
    struct cluster *cluster = clusters_of_machine(clusters, effect->machine);
    const struct job *job = scheduler_find(clusters->site.scheduler, effect->member.job);
    if (!cluster || cluster->state != CLUSTER_UP || !job)
        return;
    if (job->guest.role)
        parties_order(cluster, effect);
    else
        members_order(cluster, effect, launch);
}

void clusters_note_job(struct clusters *clusters, const struct job *job)
{
    struct cluster *cluster = job->guest.role ? cluster_of_job(clusters, job) : NULL;
    if (cluster)
        parties_note_job(cluster, job);
    for (size_t i = 0; !job->guest.role && i < job->allocation.members.count; i++) {
        const struct member *member = job->allocation.members.items[i];
        if (member->ended && (cluster = clusters_of_machine(clusters, member->grant.machine)))
            members_note_end(cluster, (struct member_id){job->id, job->attempt, member->rank});
    }
}

char *clusters_address_of(const struct clusters *clusters, const struct job *job, int64_t rank)
{
    const struct cluster *cluster =
        clusters_of_machine(clusters, job->allocation.members.items[rank]->grant.machine);
    const struct kube_pod *pod =
        cluster ? members_find_pod(cluster, (struct member_id){job->id, job->attempt, rank}) : NULL;
    struct slice address = pod ? kube_pod_whereabouts(pod) : (struct slice){0};
    return address.size ? slice_copy(address) : NULL;
}

bool clusters_awaits_address(const struct clusters *clusters, const struct job *job)
{
    const struct member *first =
        job->state == JOB_RUNNING ? job->allocation.members.items[0] : NULL;
    const struct cluster *cluster =
        first && !first->ended ? clusters_of_machine(clusters, first->grant.machine) : NULL;
    if (!cluster || cluster->state != CLUSTER_UP)
        return false;
    const struct kube_pod *pod =
        members_find_pod(cluster, (struct member_id){job->id, job->attempt, 0});
    return !pod || !note_of(&pod->object)->has_told_address;
}

static void describe_cluster(const struct cluster *cluster, struct ontology *ontology)
{
    static const char *const states[] = {"connecting", "up", "away"};
    struct entity entity = ontology_add(ontology, ENTITY_CLUSTER, slice_of(cluster->name));
    struct buffer problems = {0}, rights = {0};
    ARRAY_EACH (problem, &cluster->problems) {
        if (problem->text && !strstr(buffer_text(&problems), problem->text))
            buffer_printf(&problems, "%s%s", problems.size ? "; " : "", problem->text);
    }
    for (enum cluster_right right = 0; right < RIGHT_COUNT; right++) {
        if (cluster_may(cluster, right))
            buffer_printf(&rights, "%s%s", rights.size ? "," : "", cluster_right_names[right]);
    }
    double gpus = 0;
    KUBE_EACH (node, &cluster->world, KUBE_NODE)
        gpus += (double)kube_node_of(node)->allocatable.of[ASSET_GPU] / 1000;
    kube_describe_text(ontology, entity, "cluster", slice_of(cluster->name));
    kube_describe_text(ontology, entity, "cluster_state", slice_of(states[cluster->state]));
    kube_describe_text(ontology, entity, "cluster_problem", buffer_slice(&problems));
    kube_describe_text(ontology, entity, "cluster_allows",
                       rights.size ? buffer_slice(&rights) : SLICE("nothing"));
    buffer_free(&problems);
    buffer_free(&rights);
    if (cluster->state != CLUSTER_UP)
        return;
    kube_describe_number(ontology, entity, "cluster_gpus", gpus);
    kube_describe_number(ontology, entity, "cluster_nodes",
                         (double)cluster->world.objects[KUBE_NODE].count);
    kube_describe_number(ontology, entity, "cluster_pods",
                         (double)cluster->world.objects[KUBE_POD].count);
}

static void describe_object(struct cluster *cluster, const struct kube_object *object,
                            struct ontology *ontology)
{
    struct entity entity = kube_describe_object(&cluster->world, object, ontology);
    const struct note *note = note_of(object);
    const struct machine *machine = note && note->dock ? dock_machine(note->dock) : NULL;
    const struct job *job = !note ? NULL : note->party ? party_job(note->party) : members_job(note);
    const char *consumer = job                      ? job_consumer(job)
                           : object->namespace.size ? cluster_consumer(cluster, object->namespace)
                                                    : NULL;
    ARRAY_EACH (quota, &cluster->settings->quotas) {
        if (kube_kind_of_quota(quota->kind) == object->kind && !strcmp(quota->key, object->key))
            consumer = quota->consumer;
    }
    kube_describe_text(ontology, entity, "consumer", slice_of(consumer));
    if (job)
        kube_describe_number(ontology, entity, "pod_job", (double)job->id);
    if (machine)
        ontology_attach(ontology, entity, machine->entity);
}

/* What is not current is unknown, and is left out. */
void clusters_describe(const struct clusters *clusters, enum entity_kind kind,
                       struct ontology *ontology)
{
    static const struct {
        enum entity_kind entity;
        enum kube_kind kind;
    } kinds[] = {{ENTITY_POD, KUBE_POD},
                 {ENTITY_QUOTA, KUBE_QUOTA},
                 {ENTITY_QUOTA, KUBE_CLUSTER_QUEUE},
                 {ENTITY_QUOTA, KUBE_QUEUE},
                 {ENTITY_AUTOSCALER, KUBE_AUTOSCALER}};
    ARRAY_EACH (cluster, &clusters->all) {
        if ((*cluster)->api && kind == ENTITY_CLUSTER)
            describe_cluster(*cluster, ontology);
        for (size_t i = 0; i < COUNT_OF(kinds); i++) {
            if (kinds[i].entity != kind || !cluster_knows(*cluster, kinds[i].kind))
                continue;
            KUBE_EACH (object, &(*cluster)->world, kinds[i].kind)
                describe_object(*cluster, object, ontology);
        }
    }
}
