#include "kube/values.h"

#include <stdio.h>

#include "base/text.h"
#include "base/units.h"
#include "kube/draft.h"
#include "kube/quantity.h"
#include "kube/quota.h"
#include "kube/shares.h"

static void describe(struct ontology *ontology, struct entity entity, const char *resource,
                     struct value value)
{
    ontology_describe(ontology, entity, schema_builtin(ontology_schema(ontology), resource), value);
}

void kube_describe_text(struct ontology *ontology, struct entity entity, const char *resource,
                        struct slice text)
{
    char *copy = text.size && text_is_utf8(text) ? slice_copy(text) : NULL;
    describe(ontology, entity, resource, value_string(copy));
    free(copy);
}

void kube_describe_number(struct ontology *ontology, struct entity entity, const char *resource,
                          double number)
{
    describe(ontology, entity, resource, value_number(number));
}

/* A label that is not of its value's type is left unknown. */
static void describe_labels(const struct kube_world *world, struct slice labels, bool of_devices,
                            struct ontology *ontology, struct entity entity)
{
    ARRAY_EACH (alias, &world->settings->labels) {
        const struct resource *resource = schema_resource(world->schema, alias->resource);
        struct slice text = kube_label(labels, alias->name);
        if (!text.data || of_devices != (resource->kind == ENTITY_DEVICE))
            continue;
        char *copy = slice_copy(text);
        struct value value = value_string(copy);
        double number;
        if (resource->type == VALUE_NUMERIC)
            value = units_parse_in(text, resource->unit, &number, &(struct error){0})
                        ? value_number(number)
                        : value_unknown();
        else if (resource->type == VALUE_BOOLEAN &&
                 (slice_is_any_case(text, "true") || slice_is_any_case(text, "false")))
            value = value_boolean(slice_is_any_case(text, "true"));
        ontology_describe(ontology, entity, alias->resource, value);
        free(copy);
    }
}

static struct slice architecture_of(const struct kube_node *node)
{
    return slice_is(node->architecture, "amd64")   ? SLICE("x86_64")
           : slice_is(node->architecture, "arm64") ? SLICE("aarch64")
                                                   : node->architecture;
}

static void describe_gpus(const struct kube_world *world, const struct kube_node *node,
                          struct ontology *ontology, struct entity host)
{
    size_t count;
    const uint32_t *rows = ontology_devices_of(ontology, host, &count);
    for (size_t i = 0; i < count; i++)
        ontology_undescribe(ontology, (struct entity){ENTITY_DEVICE, rows[i]});
    for (int index = 0; node && index < node->allocatable.of[ASSET_GPU] / 1000; index++) {
        char part[16];
        snprintf(part, sizeof(part), "gpu%d", index);
        struct entity device = ontology_add_device(ontology, host, slice_of(part));
        describe(ontology, device, "gpu_vendor", value_string(node->make->vendor));
        describe_labels(world, node->object.labels, true, ontology, device);
    }
}

void kube_describe_node(const struct kube_world *world, const struct kube_node *node,
                        const double *withheld, struct ontology *ontology, struct entity host)
{
    ontology_undescribe(ontology, host);
    describe_gpus(world, node, ontology, host);
    if (!node)
        return;
    const struct cluster_settings *settings = world->settings;
    kube_describe_number(ontology, host, "ncpus", (double)node->allocatable.of[ASSET_CPU] / 1000);
    kube_describe_number(ontology, host, "maxmem",
                         (double)node->allocatable.of[ASSET_MEM] / (double)UNITS_MIB);
    kube_describe_text(ontology, host, "arch", architecture_of(node));
    kube_describe_text(ontology, host, "kernel_version", node->kernel);
    describe_labels(world, node->object.labels, false, ontology, host);
    for (size_t i = 0; i < settings->resources.count; i++) {
        const struct cluster_alias *alias = &settings->resources.items[i];
        double amount = kube_quantity(json_peek_key(node->object.status, slice_of(alias->name)));
        if (!isnan(amount))
            ontology_describe(ontology, host, alias->resource,
                              value_number(kube_in_unit(world->schema, alias->resource,
                                                        fmax(amount - withheld[i], 0))));
    }
    ARRAY_EACH (stated, &settings->values)
        ontology_describe(ontology, host, stated->resource, stated->value);
    describe(ontology, host, "cluster", value_string(settings->name));
}

void kube_describe_volume(const char *path, struct ontology *ontology, struct entity host)
{
    describe(ontology, host, "volume", value_boolean(true));
    kube_describe_text(ontology, host, "volume_path", slice_of(path));
}

static void describe_pod(const struct kube_world *world, const struct kube_pod *pod,
                         struct ontology *ontology, struct entity entity)
{
    const struct assets *assets = &pod->needs.assets;
    struct buffer labels = {0};
    JSON_EACH (label, pod->object.labels)
        buffer_printf(&labels, "%s%.*s=%.*s", labels.size ? "," : "", SLICE_ARGS(label.key),
                      SLICE_ARGS(json_peek_word(label.value, "")));
    kube_describe_text(ontology, entity, "pod_labels", buffer_slice(&labels));
    buffer_free(&labels);
    describe(ontology, entity, "pod_phase", value_string(kube_phase_names[pod->phase]));
    describe(ontology, entity, "pod_ready", value_boolean(pod->is_ready));
    describe(ontology, entity, "pod_terminating", value_boolean(pod->object.is_deleting));
    kube_describe_number(ontology, entity, "pod_restarts", (double)pod->restarts);
    kube_describe_number(ontology, entity, "pod_cpus", (double)assets->of[ASSET_CPU] / 1000);
    kube_describe_number(ontology, entity, "pod_mem",
                         (double)assets->of[ASSET_MEM] / (double)UNITS_MIB);
    if (pod->needs.gpu_mem_bytes)
        kube_describe_number(ontology, entity, "pod_gpu_mem",
                             (double)pod->needs.gpu_mem_bytes / (double)UNITS_MIB);
    int64_t gpu_milli = kube_pod_gpu_milli(world, pod);
    if (gpu_milli || !pod->needs.gpu_mem_bytes)
        kube_describe_number(ontology, entity, "pod_gpus", (double)gpu_milli / 1000);
    kube_describe_text(ontology, entity, "pod_scheduler", pod->scheduler);
    kube_describe_text(ontology, entity, "pod_queue", kube_pod_queue(pod));
}

static void describe_quota(const struct kube_object *object, struct ontology *ontology,
                           struct entity entity)
{
    static const char *const names[][2] = {[ASSET_GPU] = {"quota_gpus", "quota_gpus_used"},
                                           [ASSET_CPU] = {"quota_cpus", "quota_cpus_used"},
                                           [ASSET_MEM] = {"quota_mem", "quota_mem_used"}};
    struct kube_quota quota = kube_quota_read(object);
    ASSET_EACH (asset) {
        double unit = asset == ASSET_MEM ? (double)UNITS_MIB : 1;
        kube_describe_number(ontology, entity, names[asset][0], quota.granted[asset] / unit);
        kube_describe_number(ontology, entity, names[asset][1], quota.used[asset] / unit);
    }
    kube_describe_number(ontology, entity, "quota_gpus_most", quota.most_gpus);
    kube_describe_number(ontology, entity, "quota_waiting", quota.waiting);
    kube_describe_text(ontology, entity, "quota_parent", quota.parent);
    describe(ontology, entity, "quota_kind", value_string(quota_kind_names[quota.kind]));
}

static void describe_autoscaler(const struct kube_object *object, struct ontology *ontology,
                                struct entity entity)
{
    char *target =
        text_format("%.*s/%.*s", SLICE_ARGS(json_peek_word(object->spec, "scaleTargetRef.kind")),
                    SLICE_ARGS(json_peek_word(object->spec, "scaleTargetRef.name")));
    kube_describe_text(ontology, entity, "autoscaler_target", slice_of(target));
    free(target);
    kube_describe_number(ontology, entity, "autoscaler_min",
                         (double)json_peek_count(object->spec, "minReplicas", 1));
    kube_describe_number(ontology, entity, "autoscaler_max",
                         kube_quantity(json_peek(object->spec, "maxReplicas")));
    kube_describe_number(ontology, entity, "autoscaler_replicas",
                         (double)json_peek_count(object->status, "currentReplicas", 0));
    kube_describe_number(ontology, entity, "autoscaler_wanted",
                         kube_quantity(json_peek(object->status, "desiredReplicas")));
}

struct entity kube_describe_object(const struct kube_world *world, const struct kube_object *object,
                                   struct ontology *ontology)
{
    enum entity_kind kind = object->kind == KUBE_POD          ? ENTITY_POD
                            : object->kind == KUBE_AUTOSCALER ? ENTITY_AUTOSCALER
                                                              : ENTITY_QUOTA;
    const char *prefix =
        kind == ENTITY_QUOTA ? quota_kind_names[kube_quota_kind(object->kind)] : "";
    char *name =
        text_format("%s/%s%s%s", world->settings->name, prefix, prefix[0] ? "/" : "", object->key);
    struct entity entity = ontology_add(ontology, kind, slice_of(name));
    free(name);
    describe_labels(world, object->labels, false, ontology, entity);
    describe(ontology, entity, "cluster", value_string(world->settings->name));
    kube_describe_text(ontology, entity, "namespace", object->namespace);
    if (kind == ENTITY_POD)
        describe_pod(world, kube_pod_of(object), ontology, entity);
    else
        (kind == ENTITY_QUOTA ? describe_quota : describe_autoscaler)(object, ontology, entity);
    return entity;
}
