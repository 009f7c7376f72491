#include "kube/needs.h"

#include <math.h>
#include <xxhash.h>

#include "base/units.h"
#include "kube/object.h"
#include "kube/quantity.h"

enum {
    MOST_RESOURCES = 64,
    MOST_SHARED_DEVICES = 1024,
};

/* No sum of a million such amounts overflows. */
#define MOST_AMOUNT 0x1p42
#define MOST_BYTES 0x1p50
/* Above the error of a sum, and below the thousandth that the API rounds to. */
#define NOISE 5e-4

const struct kube_make kube_makes[] = {
    {"nvidia.com/gpu", "NVIDIA"},
    {"amd.com/gpu", "AMD"},
    {"gpu.intel.com/i915", "Intel"},
    {"gpu.intel.com/xe", "Intel"},
    {NULL},
};

const struct kube_make *kube_make_of(struct slice resource)
{
    const struct kube_make *make = kube_makes;
    while (make->resource && !slice_is(resource, make->resource))
        make++;
    return make->resource ? make : NULL;
}

int64_t kube_amount(double quantity, double scale)
{
    if (!(quantity > 0))
        return 0;
    double amount = fmin(ceil(quantity * scale - NOISE), scale == 1000 ? MOST_AMOUNT : MOST_BYTES);
    return amount < 1 ? 1 : (int64_t)amount;
}

/* Init containers run one at a time, each beside the sidecars that have started before it. */
struct tally {
    struct slice name;
    double lasting; /* the containers and sidecars so far */
    double peak;    /* of the init containers */
};

struct tallies {
    struct tally all[MOST_RESOURCES + 1];
    size_t count;
};

static struct tally *tally_of(struct tallies *tallies, struct slice name)
{
    if (tallies->count == MOST_RESOURCES) /* so that it is not placed as if it had no more */
        name = SLICE("more than 64 resources");
    struct tally *tally = tallies->all;
    while (tally < tallies->all + tallies->count && !slice_equal(tally->name, name))
        tally++;
    if (tally == tallies->all + tallies->count && tallies->count <= MOST_RESOURCES)
        tallies->all[tallies->count++] = (struct tally){name};
    return tally < tallies->all + tallies->count ? tally : tally - 1;
}

static void count(struct tallies *tallies, struct slice name, double quantity, bool lasts)
{
    struct tally *tally = tally_of(tallies, name);
    double amount = tally->lasting + fmax(quantity, 0);
    if (lasts)
        tally->lasting = amount;
    else
        tally->peak = fmax(tally->peak, amount);
}

/* What holds for all of one list of containers. */
struct setting {
    struct slice statuses;
    bool is_init;
    bool has_host_network;
    bool is_resize_refused;
};

static void add_port(struct kube_needs *needs, struct slice port, bool has_host_network)
{
    int64_t number = json_peek_count(port, has_host_network ? "containerPort" : "hostPort", 0);
    struct slice protocol = json_peek_word(port, "protocol"), ip = json_peek_word(port, "hostIP");
    uint32_t kind = slice_is(protocol, "UDP") ? 1 : slice_is(protocol, "SCTP") ? 2 : 0;
    uint32_t address = !ip.size || slice_is(ip, "0.0.0.0") ? 0 : XXH32(ip.data, ip.size, 0);
    if (number > 0 && number <= UINT16_MAX)
        ARRAY_PUSH(&needs->ports, (struct kube_port){kind << 16 | (uint32_t)number, address});
}

static struct slice find_status(struct slice statuses, struct slice name)
{
    JSON_EACH (status, statuses) {
        if (slice_equal(json_peek(status.value, "name"), name))
            return status.value;
    }
    return (struct slice){0};
}

/* It counts as the most of what it asks, what its kubelet has set aside and what is in force. In a
 * template, a limit has yet to be copied to its request. */
static void add_container(struct kube_needs *needs, struct tallies *tallies, struct slice container,
                          const struct setting *setting)
{
    struct slice parts[4], asked[2], held[2];
    json_peek_keys(container,
                   (const char *const[]){"resources", "ports", "restartPolicy", "name", NULL},
                   parts);
    json_peek_keys(parts[0], (const char *const[]){"requests", "limits", NULL}, asked);
    json_peek_keys(find_status(setting->statuses, parts[3]),
                   (const char *const[]){"resources", "allocatedResources", NULL}, held);
    held[0] = json_peek(held[0], "requests");
    bool lasts = !setting->is_init || slice_is(parts[2], "\"Always\"");
    for (int list = 0; list < 2; list++) {
        JSON_EACH (each, asked[list]) {
            if (list && json_peek_key(asked[0], each.key).size)
                continue;
            double amount = fmax(kube_quantity(json_peek_key(held[0], each.key)),
                                 kube_quantity(json_peek_key(held[1], each.key)));
            if (isnan(amount) || !setting->is_resize_refused)
                amount = fmax(amount, kube_quantity(each.value));
            count(tallies, each.key, amount, lasts);
        }
    }
    JSON_EACH (port, lasts ? parts[1] : (struct slice){0})
        add_port(needs, port.value, setting->has_host_network);
}

static void take(struct kube_needs *needs, struct slice name, double amount)
{
    const struct kube_make *make = kube_make_of(name);
    if (slice_is(name, "cpu")) {
        needs->assets.of[ASSET_CPU] = kube_amount(amount, 1000);
    } else if (slice_is(name, "memory")) {
        needs->assets.of[ASSET_MEM] = kube_amount(amount, 1);
    } else if (amount > 0 && make && !needs->make) {
        needs->make = make;
        needs->assets.of[ASSET_GPU] = kube_amount(ceil(amount), 1000);
    } else if (amount > 0) {
        ARRAY_PUSH(&needs->extras, (struct kube_extra){slice_copy(name), fmin(amount, MOST_BYTES)});
    }
}

static void read_share(struct kube_needs *needs, struct slice annotations)
{
    struct slice shares[3];
    json_peek_keys(
        annotations,
        (const char *const[]){"gpu-fraction", "gpu-memory", "gpu-fraction-num-devices", NULL},
        shares);
    double devices = fmin(fmax(floor(kube_quantity(shares[2])), 1), MOST_SHARED_DEVICES);
    double fraction = kube_quantity(shares[0]);
    if (fraction > 0)
        needs->assets.of[ASSET_GPU] =
            kube_amount(fmax(round(fraction * 100), 1) / 100 * devices, 1000);
    else
        needs->gpu_mem_bytes = kube_amount(kube_quantity(shares[1]) * devices, (double)UNITS_MIB);
    if (needs->assets.of[ASSET_GPU] || needs->gpu_mem_bytes)
        needs->shared_devices = (int64_t)devices;
}

static int compare_extras(const void *a, const void *b)
{
    return strcmp(((const struct kube_extra *)a)->name, ((const struct kube_extra *)b)->name);
}

/* The pod's own request stands for its containers'. In a template, its limit is yet to become its
 * request, which it does where no container has one. */
static void add_pod(struct tallies *tallies, struct slice resources, struct slice status)
{
    JSON_EACH (limit, json_peek(resources, "limits")) {
        struct tally *tally = tally_of(tallies, limit.key);
        if (tally->lasting + tally->peak == 0 || slice_starts_with(limit.key, "hugepages-"))
            tally->lasting = fmax(kube_quantity(limit.value), 0);
    }
    JSON_EACH (request, json_peek(resources, "requests")) {
        struct tally *tally = tally_of(tallies, request.key);
        double held =
            kube_quantity(json_peek_key(json_peek(status, "resources.requests"), request.key));
        *tally = (struct tally){tally->name, fmax(fmax(kube_quantity(request.value), held), 0)};
    }
}

static bool cannot_be_resized(struct slice conditions)
{
    JSON_EACH (condition, conditions) {
        if (slice_is(json_peek_word(condition.value, "type"), "PodResizePending"))
            return slice_is(json_peek_word(condition.value, "reason"), "Infeasible");
    }
    return false;
}

void kube_needs_read(struct kube_needs *needs, struct slice spec, struct slice status,
                     struct slice annotations)
{
    struct slice parts[5], states[3];
    struct tallies tallies;
    tallies.count = 0;
    json_peek_keys(spec,
                   (const char *const[]){"initContainers", "containers", "resources", "overhead",
                                         "hostNetwork", NULL},
                   parts);
    json_peek_keys(
        status,
        (const char *const[]){"initContainerStatuses", "containerStatuses", "conditions", NULL},
        states);
    for (int list = 0; list < 2; list++) {
        const struct setting setting = {states[list], list == 0, slice_is(parts[4], "true"),
                                        states[list].size && cannot_be_resized(states[2])};
        JSON_EACH (container, parts[list])
            add_container(needs, &tallies, container.value, &setting);
    }
    add_pod(&tallies, parts[2], status);
    JSON_EACH (overhead, parts[3]) {
        struct tally *tally = tally_of(&tallies, overhead.key);
        tally->lasting = fmax(tally->lasting, tally->peak) + fmax(kube_quantity(overhead.value), 0);
    }
    for (const struct tally *tally = tallies.all; tally < tallies.all + tallies.count; tally++)
        take(needs, tally->name, fmax(tally->lasting, tally->peak));
    if (!needs->make)
        read_share(needs, annotations);
    if (needs->extras.count)
        qsort(needs->extras.items, needs->extras.count, sizeof(struct kube_extra), compare_extras);
}

void kube_needs_free(struct kube_needs *needs)
{
    ARRAY_EACH (extra, &needs->extras)
        free(extra->name);
    ARRAY_FREE(&needs->extras);
    ARRAY_FREE(&needs->ports);
    *needs = (struct kube_needs){0};
}

uint64_t kube_needs_digest(const struct kube_needs *needs)
{
    uint64_t digest = XXH64(&needs->assets, sizeof(needs->assets), (uint64_t)needs->gpu_mem_bytes);
    ARRAY_EACH (extra, &needs->extras)
        digest = XXH64(extra->name, strlen(extra->name), digest + (uint64_t)extra->amount);
    return digest;
}
