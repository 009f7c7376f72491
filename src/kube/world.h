/* All that is known of one cluster's objects. It is fed what the API server lists and watches. */
#pragma once

#include "base/map.h"
#include "config/kubernetes_section.h"
#include "kube/node.h"
#include "kube/pod.h"

struct kube_listener {
    void (*changed)(void *context, struct kube_object *object);
    void (*removed)(void *context, struct kube_object *object); /* it is then destroyed */
    /* The node that a pod has, or is about to have; or NULL. */
    const struct kube_node *(*locate)(void *context, const struct kube_pod *pod);
    /* Changes whenever that may, other than by an object's change. */
    uint64_t (*stamp)(void *context);
    void *context;
};

/* Zero all but the first three to begin. */
struct kube_world {
    const struct cluster_settings *settings;
    const struct schema *schema;
    struct kube_listener listener;
    struct map objects[KUBE_WATCHED_COUNT]; /* by key */
    uint64_t listings[KUBE_WATCHED_COUNT];
    uint64_t changes;           /* of any object that bears on where a pod fits */
    struct map repellers;       /* the pods that have a required podAntiAffinity */
    struct map limited_drivers; /* see kube/disks.h */
    struct map fences;          /* see kube/fence.h */
};

/* Its listener hears nothing. Fences may outlast this, but not the world itself. */
void kube_world_clear(struct kube_world *world);

/* Each takes one object in JSON, and passes over one that makes no sense. */
void kube_world_put(struct kube_world *world, enum kube_kind kind, struct slice json);
void kube_world_remove(struct kube_world *world, enum kube_kind kind, struct slice json);

/* What has not been put between these two is gone. */
void kube_world_begin_listing(struct kube_world *world, enum kube_kind kind);
void kube_world_end_listing(struct kube_world *world, enum kube_kind kind);

/* NULL if there is none. The namespace is empty for a kind that has none. */
struct kube_object *kube_world_find(const struct kube_world *world, enum kube_kind kind,
                                    struct slice namespace, struct slice name);

/* Declares `object`, each of that kind. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator */
#define KUBE_EACH(object, world, kind)                                                             \
    MAP_EACH (object##_entry, &(world)->objects[kind])                                             \
        for (struct kube_object *object = object##_entry->value; object; object = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */
