/* A fence is made from one JSON text, which is also what tells it from others:
 *
 *     {gpus, nodeSelector, nodeAffinity, tolerations, volumes: [{reach: NodeSelector, labels}],
 *      namespace, attraction, repulsion, port, labels, disks}
 *
 * The second line is there only if other pods bear on it, so that most pods share a few fences. */
#include "kube/fence.h"

#include <inttypes.h>
#include <xxhash.h>

#include "base/text.h"
#include "kube/disks.h"
#include "kube/peers.h"
#include "kube/selector.h"
#include "kube/shares.h"

enum {
    REMEMBERED = 8192 /* verdicts, by the digests of nodes */
};

struct verdict {
    uint64_t node;
    enum bar bar;
};

struct kube_fence {
    struct fence fence;
    struct kube_world *world;
    struct buffer text;
    const struct kube_make *make;
    struct slice selector, required, preferred, tolerations, volumes;
    struct verdict *verdicts; /* NULL until it has been asked often */
    size_t questions;
    struct kube_guise guise; /* with no namespace if other pods do not bear on it */
    ARRAY(struct kube_port) ports;
    struct kube_peers peers;
    uint64_t surveyed_at[2];
};

/* The labels by which a volume may say where it is. Each old one is before its successor. */
static const char *const zone_labels[] = {
    "failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"};

static bool has_zone(struct slice labels)
{
    bool has = false;
    for (size_t i = 0; i < COUNT_OF(zone_labels); i++)
        has |= kube_label(labels, zone_labels[i]).data != NULL;
    return has;
}

/* A volume in several zones has them with two underscores between. */
static bool lists_zone(struct slice zones, struct slice zone)
{
    for (const char *end; (end = memmem(zones.data, zones.size, "__", 2));) {
        size_t size = (size_t)(end - zones.data);
        if (slice_equal((struct slice){zones.data, size}, zone))
            return true;
        zones = slice_skip(zones, size + 2);
    }
    return slice_equal(zones, zone);
}

/* A node with none of those labels is taken to be in the cluster's only zone. */
static bool is_in_zone(const struct kube_node *node, struct slice volume_labels)
{
    for (size_t i = 0; i < COUNT_OF(zone_labels); i++) {
        struct slice zones = kube_label(volume_labels, zone_labels[i]);
        struct slice zone = kube_label(node->object.labels, zone_labels[i]);
        zone = zone.data ? zone : kube_label(node->object.labels, zone_labels[i | 1]);
        if (zones.size && !lists_zone(zones, zone))
            return !has_zone(node->object.labels);
    }
    return true;
}

/* NULL, with the error, unless it is bound and any number of pods may use it. */
static const struct kube_object *find_volume(const struct kube_world *world, struct slice namespace,
                                             struct slice name, struct error *error)
{
    const struct kube_object *claim = kube_world_find(world, KUBE_CLAIM, namespace, name);
    const struct kube_object *volume =
        claim && !claim->is_deleting && slice_is(json_peek_word(claim->status, "phase"), "Bound")
            ? kube_world_find(world, KUBE_VOLUME, (struct slice){0},
                              json_peek_word(claim->spec, "volumeName"))
            : NULL;
    bool is_for_one = false;
    JSON_EACH (mode, volume ? json_peek(claim->spec, "accessModes") : (struct slice){0})
        is_for_one |= slice_is(mode.value, "\"ReadWriteOncePod\"");
    if (volume && !is_for_one)
        return volume;
    error_fill(error, ERROR_INVALID, "the claim %s, which is %s", TEXT_SHOWN(name),
               volume ? "ReadWriteOncePod" : "not bound");
    return NULL;
}

bool kube_claim_reach(const struct kube_world *world, struct slice namespace, struct slice name,
                      struct slice *reach, struct error *error)
{
    const struct kube_object *volume = find_volume(world, namespace, name, error);
    if (!volume)
        return false;
    *reach = json_peek(volume->spec, "nodeAffinity.required");
    return reach->size || !has_zone(volume->labels) ||
           error_invalid(error, "the claim %s, whose volume has a zone but no nodeAffinity",
                         TEXT_SHOWN(name));
}

static struct slice claim_of(struct slice volume)
{
    return json_peek_word(volume, "persistentVolumeClaim.claimName");
}

static bool can_evaluate_volume(const struct kube_world *world, const struct kube_pod *pod,
                                struct slice volume, struct error *error)
{
    static const char *const beyond[] = {
        "ephemeral", "gcePersistentDisk", "awsElasticBlockStore", "azureDisk", "cinder", "iscsi",
        "rbd",       "vsphereVolume",     "portworxVolume"};
    for (size_t i = 0; i < COUNT_OF(beyond); i++) {
        if (json_peek(volume, beyond[i]).size)
            return error_invalid(error, "its %s volume", beyond[i]);
    }
    return !claim_of(volume).size ||
           find_volume(world, pod->object.namespace, claim_of(volume), error);
}

bool kube_can_evaluate(const struct kube_world *world, const struct kube_pod *pod,
                       struct error *error)
{
    struct slice parts[4];
    json_peek_keys(pod->object.spec,
                   (const char *const[]){"resourceClaims", "topologySpreadConstraints", "volumes",
                                         "schedulingGroup", NULL},
                   parts);
    if (json_peek_first(parts[0]).size)
        return error_invalid(error, "its resourceClaims");
    if (parts[3].size)
        return error_invalid(error, "its schedulingGroup");
    if (pod->needs.extras.count > KUBE_MOST_EXTRAS)
        return error_invalid(error, "more than %d extended resources", KUBE_MOST_EXTRAS);
    JSON_EACH (spread, parts[1]) {
        if (!slice_is(json_peek_word(spread.value, "whenUnsatisfiable"), "ScheduleAnyway"))
            return error_invalid(error, "its topologySpreadConstraints");
    }
    JSON_EACH (volume, parts[2]) {
        if (!can_evaluate_volume(world, pod, volume.value, error))
            return false;
    }
    ARRAY_EACH (extra, &pod->needs.extras) {
        if (cluster_extended_resource(world->settings, slice_of(extra->name)) == RESOURCE_NONE)
            return error_invalid(error, "%s, which is not among the cluster's `resources`",
                                 TEXT_SHOWN(slice_of(extra->name)));
    }
    return !kube_pod_has_share(pod) || error_invalid(error, "its share of a GPU");
}

static enum bar judge(const struct kube_fence *self, const struct kube_node *node)
{
    if ((self->make && self->make != node->make) ||
        !kube_labels_include(node->object.labels, self->selector) ||
        !kube_node_fits(node, self->required))
        return BAR_SELECTOR;
    if (!kube_node_is_tolerated(node, self->tolerations))
        return BAR_TAINT;
    JSON_EACH (volume, self->volumes) {
        if (volume.value.size && (!kube_node_fits(node, json_peek(volume.value, "reach")) ||
                                  !is_in_zone(node, json_peek(volume.value, "labels"))))
            return BAR_VOLUME;
    }
    return BAR_NONE;
}

static enum bar recall_or_judge(struct kube_fence *self, const struct kube_node *node)
{
    if (!self->verdicts && ++self->questions < REMEMBERED)
        return judge(self, node);
    if (!self->verdicts)
        self->verdicts = memory_zeroed(REMEMBERED, sizeof(*self->verdicts));
    uint64_t print = XXH64(node->object.name.data, node->object.name.size, node->digest);
    struct verdict *verdict = &self->verdicts[print % REMEMBERED];
    if (verdict->node != print)
        *verdict = (struct verdict){print, judge(self, node)};
    return verdict->bar;
}

static enum bar bars(struct fence *fence, const struct cluster_node *host, bool for_ever)
{
    struct kube_fence *self = CONTAINER_OF(fence, struct kube_fence, fence);
    const struct kube_world *world = self->world;
    enum bar bar = recall_or_judge(self, host->subject);
    if (bar || for_ever || !self->guise.namespace.size)
        return bar;
    const uint64_t now[] = {world->changes, world->listener.stamp(world->listener.context)};
    if (memcmp(now, self->surveyed_at, sizeof(now)) != 0)
        kube_peers_survey(&self->peers, world, &self->guise, NULL);
    memcpy(self->surveyed_at, now, sizeof(now));
    return kube_peers_bar(&self->peers, host->subject);
}

static double reluctance(const struct fence *fence, const struct cluster_node *host)
{
    const struct kube_fence *self = CONTAINER_OF(fence, struct kube_fence, fence);
    double all = 0, missed = 0;
    JSON_EACH (term, host->subject ? self->preferred : (struct slice){0}) {
        double weight = (double)json_peek_count(term.value, "weight", 0);
        all += weight;
        missed +=
            kube_node_fits_term(host->subject, json_peek(term.value, "preference")) ? 0 : weight;
    }
    return all > 0 ? missed / all : 0;
}

static void destroy(struct fence *fence)
{
    struct kube_fence *self = CONTAINER_OF(fence, struct kube_fence, fence);
    map_remove(&self->world->fences, buffer_slice(&self->text));
    kube_peers_free(&self->peers);
    ARRAY_FREE(&self->ports);
    buffer_free(&self->text);
    free(self->verdicts);
    free(self);
}

static void put(struct buffer *out, const char *key, struct slice value)
{
    if (value.size)
        buffer_printf(out, ",\"%s\":%.*s", key, SLICE_ARGS(value));
}

static void put_volume(struct buffer *out, const struct kube_object *volume)
{
    struct slice reach = json_peek(volume->spec, "nodeAffinity.required");
    if (!reach.size && !has_zone(volume->labels))
        return;
    buffer_printf(out, ",{\"reach\":%.*s", SLICE_ARGS(reach.size ? reach : SLICE("null")));
    put(out, "labels", has_zone(volume->labels) ? volume->labels : (struct slice){0});
    buffer_append_text(out, "}");
}

static void write_text(const struct kube_world *world, const struct kube_pod *pod,
                       struct buffer *out)
{
    struct slice parts[4];
    struct kube_guise guise = kube_guise_of(pod);
    json_peek_keys(
        pod->object.spec,
        (const char *const[]){"nodeSelector", "affinity", "tolerations", "volumes", NULL}, parts);
    buffer_printf(out, "{\"gpus\":\"%s\"", pod->needs.make ? pod->needs.make->resource : "");
    put(out, "nodeSelector", parts[0]);
    put(out, "nodeAffinity", json_peek(parts[1], "nodeAffinity"));
    put(out, "tolerations", parts[2]);
    buffer_append_text(out, ",\"volumes\":[null");
    JSON_EACH (each, parts[3]) {
        struct slice claim = claim_of(each.value);
        const struct kube_object *volume =
            claim.size ? find_volume(world, guise.namespace, claim, &(struct error){0}) : NULL;
        if (volume)
            put_volume(out, volume);
    }
    buffer_append_text(out, "]");
    struct buffer disks = {0};
    kube_disks_write(world, pod, &disks);
    if (disks.size || kube_peers_matter(world, &guise)) {
        buffer_printf(out, ",\"namespace\":\"%.*s\"", SLICE_ARGS(guise.namespace));
        put(out, "attraction", guise.attraction);
        put(out, "repulsion", guise.repulsion);
        ARRAY_EACH (port, &pod->needs.ports)
            buffer_printf(out, ",\"port\":[%" PRIu32 ",%" PRIu32 "]", port->number, port->address);
        put(out, "labels", guise.labels.size ? guise.labels : SLICE("{}"));
        put(out, "disks", buffer_slice(&disks));
    }
    buffer_free(&disks);
    buffer_append_text(out, "}");
}

static void read_text(struct kube_fence *self, const struct kube_pod *pod)
{
    struct slice text = buffer_slice(&self->text);
    self->make = pod->needs.make;
    self->selector = json_peek(text, "nodeSelector");
    self->required = json_peek(text, "nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution");
    self->preferred =
        json_peek(text, "nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution");
    self->tolerations = json_peek(text, "tolerations");
    self->volumes = json_peek(text, "volumes");
    ARRAY_EACH (port, &pod->needs.ports)
        ARRAY_PUSH(&self->ports, *port);
    self->guise = (struct kube_guise){
        json_peek_word(text, "namespace"), json_peek(text, "labels"), json_peek(text, "attraction"),
        json_peek(text, "repulsion"),      self->ports.items,         self->ports.count,
        json_peek(text, "disks")};
    /* Its print leaves out the labels and disks, which come last, since those differ in a gang. */
    if (self->guise.labels.size)
        text.size = (size_t)(self->guise.labels.data - text.data);
    self->fence = (struct fence){bars, self->preferred.size ? reluctance : NULL, destroy,
                                 XXH3_64bits(text.data, text.size)};
}

struct fence *kube_fence_of(struct kube_world *world, const struct kube_pod *pod)
{
    struct buffer text = {0};
    write_text(world, pod, &text);
    struct kube_fence *self = map_get(&world->fences, buffer_slice(&text));
    if (self) {
        buffer_free(&text);
    } else {
        self = MEMORY_NEW(struct kube_fence);
        *self = (struct kube_fence){.world = world, .text = text};
        read_text(self, pod);
        map_put(&world->fences, buffer_slice(&self->text), self);
    }
    return fence_hold(&self->fence);
}

/* It is asked only about the least that some member needs, so any part's leave will do. */
static enum bar bars_all(struct fence *fence, const struct cluster_node *host, bool for_ever)
{
    enum bar bar = BAR_NONE;
    ARRAY_EACH (part, &fence->parts) {
        if (!(bar = (*part)->bars(*part, host, for_ever)))
            break;
    }
    return bar;
}

static void destroy_joined(struct fence *fence)
{
    free(fence);
}

struct fence *kube_fence_join(struct fence *const *parts, size_t count)
{
    if (count == 1)
        return parts[0];
    struct fence *fence = MEMORY_NEW(struct fence);
    *fence = (struct fence){bars_all, .destroy = destroy_joined};
    for (size_t i = 0; i < count; i++) {
        ARRAY_PUSH(&fence->parts, parts[i]);
        fence->print = 3 * fence->print + parts[i]->print;
    }
    return fence_hold(fence);
}

enum bar kube_fence_check(struct kube_world *world, const struct kube_pod *pod,
                          const struct kube_node *node)
{
    if (node->is_cordoned)
        return BAR_TAINT;
    struct fence *fence = kube_fence_of(world, pod);
    const struct kube_fence *self = CONTAINER_OF(fence, struct kube_fence, fence);
    struct kube_peers peers = {0};
    enum bar bar = judge(self, node);
    if (!bar && self->guise.namespace.size) {
        kube_peers_survey(&peers, world, &self->guise, pod);
        bar = kube_peers_bar(&peers, node);
    }
    kube_peers_free(&peers);
    fence_drop(fence);
    return bar;
}

bool kube_may_bind(struct kube_world *world, const struct kube_pod *pod,
                   const struct kube_node *node, struct error *error)
{
    if (!kube_can_evaluate(world, pod, error))
        return error_prefix(error, "tutti cannot evaluate this");
    enum bar bar = node ? kube_fence_check(world, pod, node) : BAR_ELSEWHERE;
    return !bar || error_invalid(error, "that node %s", bar_phrase(bar));
}
