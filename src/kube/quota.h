/* ResourceQuotas, Kueue's ClusterQueues and KAI's Queues: reading them, and writing their GPUs. */
#pragma once

#include "config/kubernetes_section.h"
#include "govern/assets.h"
#include "kube/object.h"

/* In devices, CPUs and bytes. What is unlimited, or not stated, is NAN. */
struct kube_quota {
    enum quota_kind kind;
    struct slice parent;
    double granted[ASSET_COUNT];
    double used[ASSET_COUNT];
    double most_gpus;
    double waiting;
};

/* Precondition: it is one of those three. */
enum quota_kind kube_quota_kind(enum kube_kind kind);
enum kube_kind kube_kind_of_quota(enum quota_kind kind);

struct kube_quota kube_quota_read(const struct kube_object *object);

/* What it can hold of that many GPUs. */
double kube_quota_round(enum quota_kind kind, int64_t gpu_milli);

/* Fails if the object does not say which GPUs are meant. */
bool kube_quota_check(const struct kube_object *object, struct error *error);

/* Appends a JSON Patch that has it grant so many, if it is still as it was read. It fails as that
 * check does. */
bool kube_quota_patch(const struct kube_object *object, double gpus, struct buffer *out,
                      struct error *error);
