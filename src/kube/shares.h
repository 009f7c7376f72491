/* Shares of GPUs, which KAI and Run:ai give out. They count as KAI counts them, in hundredths of
 * each device: a quota that came to less would not let them start. */
#pragma once

#include "kube/world.h"

static inline bool kube_pod_has_share(const struct kube_pod *pod)
{
    return pod->needs.shared_devices > 0;
}

/* Its GPUs in all, whole or shared. Memory counts against a GPU of its node, or until it has one,
 * against the smallest that would hold it; and as nothing if no size is known. */
int64_t kube_pod_gpu_milli(const struct kube_world *world, const struct kube_pod *pod);

/* Whether any pod that has not ended has a share. It takes time by the cluster's pods. */
bool kube_world_has_shares(const struct kube_world *world);
