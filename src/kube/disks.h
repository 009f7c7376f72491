/* A CSI driver may attach only so many volumes to a node. */
#pragma once

#include "kube/world.h"

/* For world.c: counts a CSINode in, with a sign of 1, or out. Any other object is passed over. */
void kube_disks_tally(struct kube_world *world, const struct kube_object *object, int sign);

/* Appends a JSON object with the driver of each of a pod's bound volumes, by the volume's name. It
 * has only those that some node limits, and with none, nothing is appended. */
void kube_disks_write(const struct kube_world *world, const struct kube_pod *pod,
                      struct buffer *out);

/* Enters in `full`, by name, the nodes that could not take those too. `self` may be NULL. It takes
 * time by the cluster's pods. */
void kube_disks_survey(struct map *full, const struct kube_world *world, struct slice disks,
                       const struct kube_pod *self);
