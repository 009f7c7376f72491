#include "kube/shares.h"

#include <math.h>

#include "base/units.h"

/* KAI takes a GPU's memory in whole hundreds of MiB. */
static int64_t usable_mib(const struct kube_node *node)
{
    return node ? node->gpu_mem_mib / 100 * 100 : 0;
}

static int64_t find_size_mib(const struct kube_world *world, const struct kube_pod *pod,
                             int64_t asked_mib)
{
    if (pod->node_name.size)
        return usable_mib(
            kube_node_of(kube_world_find(world, KUBE_NODE, (struct slice){0}, pod->node_name)));
    int64_t smallest_mib = 0;
    KUBE_EACH (node, world, KUBE_NODE) {
        int64_t mib = usable_mib(kube_node_of(node));
        if (mib >= asked_mib && (!smallest_mib || mib < smallest_mib))
            smallest_mib = mib;
    }
    return smallest_mib;
}

int64_t kube_pod_gpu_milli(const struct kube_world *world, const struct kube_pod *pod)
{
    const struct kube_needs *needs = &pod->needs;
    if (!needs->gpu_mem_bytes)
        return needs->assets.of[ASSET_GPU];
    int64_t asked_mib = needs->gpu_mem_bytes / needs->shared_devices / UNITS_MIB;
    int64_t size_mib = find_size_mib(world, pod, asked_mib);
    if (!size_mib)
        return 0;
    /* In KAI's own arithmetic, where 0.07 * 100 is a little over 7. */
    double hundredths = fmin(ceil((double)asked_mib / (double)size_mib * 100), 100);
    return 10 * (int64_t)hundredths * needs->shared_devices;
}

bool kube_world_has_shares(const struct kube_world *world)
{
    KUBE_EACH (object, world, KUBE_POD) {
        if (kube_pod_has_share(kube_pod_of(object)) && !kube_pod_has_ended(kube_pod_of(object)))
            return true;
    }
    return false;
}
