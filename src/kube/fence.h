/* A pod's own constraints, as a fence for the scheduler. A node's `subject` is its kube_node. */
#pragma once

#include "kube/world.h"
#include "place/node.h"

/* False, with what it is, if the pod has a constraint that tutti cannot evaluate. */
bool kube_can_evaluate(const struct kube_world *world, const struct kube_pod *pod,
                       struct error *error);

/* For those that it can. The caller holds it. */
struct fence *kube_fence_of(struct kube_world *world, const struct kube_pod *pod);

/* Takes over the holds on the parts. */
struct fence *kube_fence_join(struct fence *const *parts, size_t count);

/* What its fence would say of a node, as everything is now. The pod itself is not in its way. */
enum bar kube_fence_check(struct kube_world *world, const struct kube_pod *pod,
                          const struct kube_node *node);

/* The last look before a binding: all of the above, with the cause. The node may be NULL. */
bool kube_may_bind(struct kube_world *world, const struct kube_pod *pod,
                   const struct kube_node *node, struct error *error);

/* Gives the NodeSelector of a claim's volume, which may be absent. False unless it is bound. */
bool kube_claim_reach(const struct kube_world *world, struct slice namespace, struct slice name,
                      struct slice *reach, struct error *error);
