/* A pod. Its whole spec is kept only until it has a node, and its status only if tutti made it. */
#pragma once

#include "kube/needs.h"
#include "kube/object.h"

#define KUBE_GATE KUBE_GROUP "/admission"
/* On a pod that tutti made for a request: JOB.ATTEMPT.RANK. */
#define KUBE_MEMBER_LABEL KUBE_GROUP "/member"

enum kube_phase {
    PHASE_PENDING,
    PHASE_RUNNING,
    PHASE_UNKNOWN,
    PHASE_SUCCEEDED,
    PHASE_FAILED,
};

extern const char *const kube_phase_names[];

struct kube_pod {
    struct kube_object object;
    struct kube_needs needs;
    struct slice node_name;
    struct slice scheduler;
    struct slice address;
    struct slice repulsion; /* the terms of its required podAntiAffinity */
    struct slice volumes;   /* empty unless some have claims */
    enum kube_phase phase;
    int64_t priority;
    int64_t grace_seconds;
    int64_t restarts;
    int64_t exit_code; /* of the first container that has failed; else 0 */
    bool is_ready;
    bool is_queued; /* Kueue, KAI or Run:ai looks after it */
    bool has_our_gate;
    bool has_other_gates;
};

static inline struct kube_pod *kube_pod_of(const struct kube_object *object)
{
    return (struct kube_pod *)object;
}

static inline bool kube_pod_has_ended(const struct kube_pod *pod)
{
    return pod->phase >= PHASE_SUCCEEDED;
}

/* Its address; or its name, if it is done and has given that up. Empty until then. */
static inline struct slice kube_pod_whereabouts(const struct kube_pod *pod)
{
    return pod->address.size || pod->phase != PHASE_SUCCEEDED ? pod->address : pod->object.name;
}

/* Its queue in Kueue, KAI or Run:ai; or nothing. */
struct slice kube_pod_queue(const struct kube_pod *pod);

/* Whether it only holds a GPU for pods that ask for shares of it, which count themselves. */
bool kube_pod_is_placeholder(const struct kube_pod *pod);

/* A pod as that template would make it. The caller destroys its object. */
struct kube_pod *kube_pod_from_template(struct slice template, struct slice namespace);

/* For object.c. */
void kube_pod_read(struct kube_pod *pod, const struct kube_fields *fields, struct kube_kept *kept);
void kube_pod_clear(struct kube_pod *pod);
