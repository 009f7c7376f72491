#include "kube/quota.h"

#include "base/text.h"
#include "kube/needs.h"
#include "kube/quantity.h"

enum quota_kind kube_quota_kind(enum kube_kind kind)
{
    return kind == KUBE_QUOTA           ? QUOTA_RESOURCE_QUOTA
           : kind == KUBE_CLUSTER_QUEUE ? QUOTA_CLUSTER_QUEUE
                                        : QUOTA_QUEUE;
}

enum kube_kind kube_kind_of_quota(enum quota_kind kind)
{
    return kind == QUOTA_RESOURCE_QUOTA  ? KUBE_QUOTA
           : kind == QUOTA_CLUSTER_QUEUE ? KUBE_CLUSTER_QUEUE
                                         : KUBE_QUEUE;
}

/* ASSET_COUNT for any other. */
static enum asset asset_of(struct slice name)
{
    name = slice_skip(name, slice_starts_with(name, "requests.") ? strlen("requests.") : 0);
    return kube_make_of(name)         ? ASSET_GPU
           : slice_is(name, "cpu")    ? ASSET_CPU
           : slice_is(name, "memory") ? ASSET_MEM
                                      : ASSET_COUNT;
}

static void add(double *sums, enum asset asset, double amount)
{
    if (asset < ASSET_COUNT && !isnan(amount))
        sums[asset] = amount + (isnan(sums[asset]) ? 0 : sums[asset]);
}

/* A ResourceQuota holds to `cpu` as to `requests.cpu`, but takes no notice of a bare GPU's name. */
static enum asset asset_of_limit(struct slice name)
{
    return kube_make_of(name) ? ASSET_COUNT : asset_of(name);
}

static void add_list(double *sums, struct slice list, enum asset (*classify)(struct slice name))
{
    JSON_EACH (each, list) {
        enum asset asset = classify(each.key);
        if (asset == ASSET_GPU)
            add(sums, asset, kube_quantity(each.value));
        else if (asset < ASSET_COUNT)
            sums[asset] = fmin(sums[asset], kube_quantity(each.value));
    }
}

static void read_cluster_queue(struct kube_quota *quota, const struct kube_object *object)
{
    double borrowed = 0;
    quota->parent = json_peek_word(object->spec, "cohortName");
    quota->parent = quota->parent.size ? quota->parent : json_peek_word(object->spec, "cohort");
    JSON_EACH (group, json_peek(object->spec, "resourceGroups")) {
        JSON_EACH (flavor, json_peek(group.value, "flavors")) {
            JSON_EACH (each, json_peek(flavor.value, "resources")) {
                enum asset asset = asset_of(json_peek_word(each.value, "name"));
                add(quota->granted, asset, kube_quantity(json_peek(each.value, "nominalQuota")));
                if (asset == ASSET_GPU && quota->parent.size)
                    borrowed += kube_quantity(json_peek(each.value, "borrowingLimit"));
            }
        }
    }
    JSON_EACH (flavor, json_peek(object->status, "flavorsReservation")) {
        JSON_EACH (each, json_peek(flavor.value, "resources"))
            add(quota->used, asset_of(json_peek_word(each.value, "name")),
                kube_quantity(json_peek(each.value, "total")));
    }
    quota->most_gpus = quota->granted[ASSET_GPU] + borrowed;
    quota->waiting = kube_quantity(json_peek(object->status, "pendingWorkloads"));
}

/* It counts in millicores and decimal megabytes, leaves out a zero, and has -1 for no limit. */
static void read_queue(struct kube_quota *quota, const struct kube_object *object)
{
    static const struct {
        const char *path;
        double unit;
    } keys[] = {[ASSET_GPU] = {"resources.gpu.quota", 1},
                [ASSET_CPU] = {"resources.cpu.quota", 1e-3},
                [ASSET_MEM] = {"resources.memory.quota", 1e6}};
    quota->parent = json_peek_word(object->spec, "parentQueue");
    ASSET_EACH (asset) {
        struct slice stated = json_peek(object->spec, keys[asset].path);
        quota->granted[asset] = stated.size ? kube_quantity(stated) * keys[asset].unit : 0;
    }
    struct slice limit = json_peek(object->spec, "resources.gpu.limit");
    quota->most_gpus = limit.size ? kube_quantity(limit) : 0;
    add_list(quota->used, json_peek(object->status, "allocated"), asset_of);
}

struct kube_quota kube_quota_read(const struct kube_object *object)
{
    struct kube_quota quota = {
        kube_quota_kind(object->kind), {0}, {NAN, NAN, NAN}, {NAN, NAN, NAN}, NAN, NAN};
    if (quota.kind == QUOTA_CLUSTER_QUEUE) {
        read_cluster_queue(&quota, object);
    } else if (quota.kind == QUOTA_QUEUE) {
        read_queue(&quota, object);
    } else {
        add_list(quota.granted, json_peek(object->spec, "hard"), asset_of_limit);
        add_list(quota.used, json_peek(object->status, "used"), asset_of_limit);
        quota.most_gpus = quota.granted[ASSET_GPU];
    }
    return quota;
}

double kube_quota_round(enum quota_kind kind, int64_t gpu_milli)
{
    bool has_fractions = kind == QUOTA_QUEUE || kind == QUOTA_PROJECT;
    return has_fractions ? floor((double)gpu_milli / 10) / 100 : floor((double)gpu_milli / 1000);
}

/* Where an object states its GPUs: the first such place, and how many there are. */
struct spot {
    size_t count;
    struct slice name;         /* of the resource */
    size_t group, flavor, row; /* in a ClusterQueue */
};

static struct spot find_in_cluster_queue(struct slice spec)
{
    struct spot spot = {0};
    size_t group_at = 0;
    JSON_EACH (group, json_peek(spec, "resourceGroups")) {
        size_t flavor_at = 0;
        JSON_EACH (flavor, json_peek(group.value, "flavors")) {
            size_t at = 0;
            JSON_EACH (each, json_peek(flavor.value, "resources")) {
                struct slice name = json_peek_word(each.value, "name");
                if (asset_of(name) == ASSET_GPU && !spot.count++)
                    spot = (struct spot){1, name, group_at, flavor_at, at};
                at++;
            }
            flavor_at++;
        }
        group_at++;
    }
    return spot;
}

static struct spot find_gpus(const struct kube_object *object)
{
    if (object->kind == KUBE_CLUSTER_QUEUE)
        return find_in_cluster_queue(object->spec);
    if (object->kind == KUBE_QUEUE)
        return (struct spot){json_peek(object->spec, "resources.gpu").size > 0};
    struct spot spot = {0};
    JSON_EACH (each, json_peek(object->spec, "hard")) {
        if (asset_of_limit(each.key) == ASSET_GPU && !spot.count++)
            spot.name = each.key;
    }
    return spot;
}

bool kube_quota_check(const struct kube_object *object, struct error *error)
{
    size_t count = find_gpus(object).count;
    if (!count && object->kind == KUBE_QUOTA)
        return error_invalid(error, "it has no requests.nvidia.com/gpu, or the like, under `hard`; "
                                    "add that, and tutti will keep it");
    return count == 1 ||
           error_invalid(error, count ? "it has GPUs of several flavors or makes, and tutti writes "
                                        "one number; give each its own"
                                      : "it says nothing of GPUs; give it a quota of them, which "
                                        "tutti will then keep");
}

bool kube_quota_patch(const struct kube_object *object, double gpus, struct buffer *out,
                      struct error *error)
{
    if (!kube_quota_check(object, error))
        return false;
    struct spot spot = find_gpus(object);
    const char *quote = object->kind == KUBE_QUEUE ? "" : "\"";
    buffer_printf(out, "[{\"op\":\"test\",\"path\":\"/metadata/uid\",\"value\":\"%s\"},",
                  object->uid);
    if (object->kind == KUBE_CLUSTER_QUEUE) {
        char *row = text_format("/spec/resourceGroups/%zu/flavors/%zu/resources/%zu", spot.group,
                                spot.flavor, spot.row);
        buffer_printf(out, "{\"op\":\"test\",\"path\":\"%s/name\",\"value\":\"%.*s\"},", row,
                      SLICE_ARGS(spot.name));
        buffer_printf(out, "{\"op\":\"add\",\"path\":\"%s/nominalQuota", row);
        free(row);
    } else if (object->kind == KUBE_QUOTA) {
        struct slice domain = slice_cut(&spot.name, '/');
        buffer_printf(out, "{\"op\":\"add\",\"path\":\"/spec/hard/%.*s~1%.*s", SLICE_ARGS(domain),
                      SLICE_ARGS(spot.name));
    } else {
        buffer_append_text(out, "{\"op\":\"add\",\"path\":\"/spec/resources/gpu/quota");
    }
    buffer_printf(out, "\",\"value\":%s%.15g%s}]", quote, gpus, quote);
    return true;
}
