#include "kube/world.h"

#include <stdio.h>

#include "kube/disks.h"

enum {
    MOST_KEY_BYTES = 512
};

void kube_world_clear(struct kube_world *world)
{
    KUBE_EACH (drivers, world, KUBE_NODE_DRIVERS)
        kube_disks_tally(world, drivers, -1);
    map_free(&world->limited_drivers);
    for (enum kube_kind kind = 0; kind < KUBE_WATCHED_COUNT; kind++) {
        MAP_EACH (entry, &world->objects[kind])
            kube_object_destroy(entry->value);
        map_free(&world->objects[kind]);
    }
    map_free(&world->repellers);
    world->changes++;
}

struct kube_object *kube_world_find(const struct kube_world *world, enum kube_kind kind,
                                    struct slice namespace, struct slice name)
{
    char key[MOST_KEY_BYTES];
    if (!namespace.size)
        return map_get(&world->objects[kind], name);
    int size = snprintf(key, sizeof(key), "%.*s/%.*s", SLICE_ARGS(namespace), SLICE_ARGS(name));
    return size < MOST_KEY_BYTES ? map_get(&world->objects[kind], slice_of(key)) : NULL;
}

static void update(struct kube_world *world, struct kube_object *object,
                   const struct kube_fields *fields)
{
    kube_disks_tally(world, object, -1);
    kube_object_update(object, fields);
    kube_disks_tally(world, object, 1);
}

static void drop(struct kube_world *world, struct kube_object *object)
{
    kube_disks_tally(world, object, -1);
    world->changes += object->kind <= KUBE_NODE_DRIVERS;
    map_remove(&world->objects[object->kind], slice_of(object->key));
    if (object->kind == KUBE_POD)
        map_remove(&world->repellers, slice_of(object->key));
    world->listener.removed(world->listener.context, object);
    kube_object_destroy(object);
}

void kube_world_put(struct kube_world *world, enum kube_kind kind, struct slice json)
{
    struct kube_fields fields;
    if (!kube_fields_read(&fields, json))
        return;
    struct kube_object *object = kube_world_find(world, kind, fields.namespace, fields.name);
    if (object && !slice_is(fields.uid, object->uid)) {
        drop(world, object);
        object = NULL;
    }
    bool is_news = !object || !slice_equal(fields.version, object->version);
    if (!object) {
        object = kube_object_create(kind, &fields);
        map_put(&world->objects[kind], slice_of(object->key), object);
        kube_disks_tally(world, object, 1);
    } else if (is_news) {
        update(world, object, &fields);
    }
    object->seen_in = world->listings[kind];
    if (!is_news)
        return;
    if (kind == KUBE_POD && kube_pod_of(object)->repulsion.size)
        map_put(&world->repellers, slice_of(object->key), object);
    world->changes += kind <= KUBE_NODE_DRIVERS;
    world->listener.changed(world->listener.context, object);
}

/* Its last state comes with the news, and may be all that is ever heard of how a pod ended. */
void kube_world_remove(struct kube_world *world, enum kube_kind kind, struct slice json)
{
    struct kube_fields fields;
    struct kube_object *object = kube_fields_read(&fields, json)
                                     ? kube_world_find(world, kind, fields.namespace, fields.name)
                                     : NULL;
    if (!object || !slice_is(fields.uid, object->uid))
        return;
    update(world, object, &fields);
    drop(world, object);
}

void kube_world_begin_listing(struct kube_world *world, enum kube_kind kind)
{
    world->listings[kind]++;
}

void kube_world_end_listing(struct kube_world *world, enum kube_kind kind)
{
    ARRAY(struct kube_object *) gone = {0};
    KUBE_EACH (object, world, kind) {
        if (object->seen_in != world->listings[kind])
            ARRAY_PUSH(&gone, object);
    }
    ARRAY_EACH (object, &gone)
        drop(world, *object);
    ARRAY_FREE(&gone);
}
