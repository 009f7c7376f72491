/* A node. Its spec is cut down to its taints, and its status to what is allocatable. */
#pragma once

#include "kube/needs.h"
#include "kube/object.h"

struct kube_node {
    struct kube_object object;
    struct assets allocatable;
    int64_t most_pods;
    const struct kube_make *make; /* of its GPUs; or NULL */
    int64_t gpu_mem_mib;          /* of each; or 0 */
    struct slice architecture;
    struct slice kernel;
    bool is_ready; /* or says nothing of it */
    bool is_cordoned;
    uint64_t digest; /* of all that, and its labels; a heartbeat does not change it */
};

static inline struct kube_node *kube_node_of(const struct kube_object *object)
{
    return (struct kube_node *)object;
}

/* For object.c. */
void kube_node_read(struct kube_node *node, const struct kube_fields *fields,
                    struct kube_kept *kept);
