#include "place/node.h"

#include <xxhash.h>

#include "place/demand.h"

static const struct {
    const char *name;
    const char *phrase;
} bars[] = {
    [BAR_ELSEWHERE] = {"outside its cluster", "is not a node of its cluster"},
    [BAR_REQUESTS] = {"Kubernetes nodes that take no requests",
                      "is a node on which tutti may make no pod: see the cluster's `allow` and "
                      "`run`, and the node's taints"},
    [BAR_SHIM] = {"Kubernetes nodes, where it cannot be a pod",
                  "is a node, and a pod needs --image, and can have no input, conda, signal, idle "
                  "limit, swap or --no-overlap"},
    [BAR_SEATING] = {"Kubernetes nodes, whose kubelet chooses cores and devices",
                     "is a node, where tutti cannot choose its cores, memory or linked GPUs"},
    [BAR_ISOLATION] = {"Kubernetes nodes, which tutti cannot isolate",
                       "is a node, which other schedulers may use too"},
    [BAR_FRACTION] = {"Kubernetes nodes, which give out whole GPUs",
                      "is a node, which gives out only whole GPUs"},
    [BAR_SELECTOR] = {"outside its node selector or affinity",
                      "does not match its nodeSelector, its nodeAffinity or its make of GPU"},
    [BAR_TAINT] = {"tainted", "has a taint that it does not tolerate"},
    [BAR_VOLUME] = {"out of reach of its volumes", "is outside the nodeAffinity of its volumes"},
    [BAR_PEERS] = {"ruled out by affinity between pods",
                   "is ruled out by its own, or another pod's, podAffinity or podAntiAffinity"},
    [BAR_PORT] = {"with its hostPort taken", "has a pod with the same hostPort"},
    [BAR_DISKS] = {"at their limit of volumes", "cannot attach any more of its volumes"},
    [BAR_PODS] = {"at their limit of pods", "has as many pods as its kubelet allows"},
};

const char *bar_name(enum bar bar)
{
    return bars[bar].name;
}

const char *bar_phrase(enum bar bar)
{
    return bars[bar].phrase;
}

struct fence *fence_hold(struct fence *fence)
{
    if (fence)
        fence->holders++;
    return fence;
}

void fence_drop(struct fence *fence)
{
    if (!fence || --fence->holders)
        return;
    ARRAY_EACH (part, &fence->parts)
        fence_drop(*part);
    ARRAY_FREE(&fence->parts);
    fence->destroy(fence);
}

uint64_t node_realm(struct slice cluster)
{
    return XXH3_64bits(cluster.data, cluster.size) | 1;
}

uint64_t node_realm_of_account(const char *account)
{
    const char *slash = account ? strchr(account, '/') : NULL;
    return slash ? node_realm((struct slice){account, (size_t)(slash - account)}) : 0;
}

/* With all of a node's GPUs, the kubelet has no choice to make. */
static enum bar find_unkeepable(const struct demand *demand, const struct cluster_node *node)
{
    const struct needs *needs = demand->needs;
    /* A guest that has a share is never bound, but let go to a scheduler that can share GPUs. */
    if (!demand->launching.is_guest && (demand->gpu_mem_bytes || demand->gpu_milli % 1000))
        return BAR_FRACTION;
    if (!needs)
        return BAR_NONE;
    if (needs->spec->hardware.may_swap)
        return BAR_SHIM;
    if (traits_restrict(&needs->traits) || needs->traits.keeps_domain)
        return BAR_ISOLATION;
    bool picks_gpus = needs->needs_links && demand->gpu_milli < node->allocatable.of[ASSET_GPU];
    return needs->seating.is_exact || picks_gpus ? BAR_SEATING : BAR_NONE;
}

enum bar node_bars(const struct demand *demand, const struct machine *machine, bool for_ever)
{
    const struct launching *launching = &demand->launching;
    const struct cluster_node *node = machine->node;
    if (launching->realm && (!node || node->realm != launching->realm))
        return BAR_ELSEWHERE;
    if (!node)
        return BAR_NONE;
    if (!launching->is_guest && !node->takes_requests && !node->is_unseen)
        return BAR_REQUESTS;
    if (!launching->is_guest && (!launching->has_image || launching->needs_shim))
        return BAR_SHIM;
    if (launching->is_guest && !launching->fence) /* it goes nowhere, but counts as demand */
        return for_ever ? BAR_NONE : BAR_SELECTOR;
    enum bar bar = find_unkeepable(demand, node);
    if (bar || !launching->is_guest || !node->subject)
        return bar;
    return launching->fence->bars(launching->fence, node, for_ever);
}
