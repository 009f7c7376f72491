#include "kube/node.h"

#include <xxhash.h>

#include "kube/quantity.h"

enum {
    MOST_GPUS = 512 /* a node that slices its GPUs in time may claim any number */
};

static void read_allocatable(struct kube_node *node, struct slice allocatable)
{
    node->allocatable = (struct assets){0};
    node->most_pods = 0;
    node->make = NULL;
    JSON_EACH (each, allocatable) {
        double amount = kube_quantity(each.value);
        if (slice_is(each.key, "cpu")) {
            node->allocatable.of[ASSET_CPU] = kube_amount(amount, 1000);
        } else if (slice_is(each.key, "memory")) {
            node->allocatable.of[ASSET_MEM] = kube_amount(amount, 1);
        } else if (slice_is(each.key, "pods")) {
            node->most_pods = kube_amount(amount, 1);
        } else if (amount >= 1 && !node->make && (node->make = kube_make_of(each.key))) {
            node->allocatable.of[ASSET_GPU] =
                1000 * (amount < MOST_GPUS ? (int64_t)amount : MOST_GPUS);
        }
    }
}

void kube_node_read(struct kube_node *node, const struct kube_fields *fields,
                    struct kube_kept *kept)
{
    struct slice parts[3];
    json_peek_keys(fields->status,
                   (const char *const[]){"allocatable", "conditions", "nodeInfo", NULL}, parts);
    read_allocatable(node, parts[0]);
    node->gpu_mem_mib = json_peek_count(kube_label(fields->labels, "nvidia.com/gpu.memory"), "", 0);
    node->object.status = parts[0];
    node->object.spec = json_peek(fields->spec, "taints");
    node->is_cordoned = json_peek_flag(fields->spec, "unschedulable");
    node->architecture = json_peek_word(parts[2], "architecture");
    node->kernel = json_peek_word(parts[2], "kernelVersion");
    node->is_ready = true;
    JSON_EACH (condition, parts[1]) {
        if (slice_is(json_peek_word(condition.value, "type"), "Ready"))
            node->is_ready = slice_is(json_peek_word(condition.value, "status"), "True");
    }
    const struct slice all[] = {node->object.status, node->object.spec, fields->labels,
                                node->architecture, node->kernel};
    node->digest = 2 * node->is_ready + node->is_cordoned;
    for (size_t i = 0; i < COUNT_OF(all); i++)
        node->digest = XXH64(all[i].data, all[i].size, node->digest);
    KUBE_KEEP(kept, node->architecture);
    KUBE_KEEP(kept, node->kernel);
}
