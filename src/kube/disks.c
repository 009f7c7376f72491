#include "kube/disks.h"

#include "base/text.h"

/* NULL unless that entry of the pod's `volumes` has a claim that is bound. */
static const struct kube_object *volume_of(const struct kube_world *world,
                                           const struct kube_pod *pod, struct slice entry)
{
    char *name = json_peek(entry, "ephemeral").size
                     ? text_format("%.*s-%.*s", SLICE_ARGS(pod->object.name),
                                   SLICE_ARGS(json_peek_word(entry, "name")))
                     : slice_copy(json_peek_word(entry, "persistentVolumeClaim.claimName"));
    const struct kube_object *claim =
        kube_world_find(world, KUBE_CLAIM, pod->object.namespace, slice_of(name));
    free(name);
    return claim ? kube_world_find(world, KUBE_VOLUME, (struct slice){0},
                                   json_peek_word(claim->spec, "volumeName"))
                 : NULL;
}

static struct slice driver_of(const struct kube_object *volume)
{
    return volume ? json_peek_word(volume->spec, "csi.driver") : (struct slice){0};
}

/* INT64_MAX for none. */
static int64_t limit_of(const struct kube_object *drivers, struct slice name)
{
    JSON_EACH (driver, json_peek(drivers->spec, "drivers")) {
        if (slice_equal(json_peek_word(driver.value, "name"), name))
            return json_peek_count(driver.value, "allocatable.count", INT64_MAX);
    }
    return INT64_MAX;
}

struct limited_driver {
    char *name;
    int64_t nodes;
};

void kube_disks_tally(struct kube_world *world, const struct kube_object *object, int sign)
{
    if (object->kind != KUBE_NODE_DRIVERS)
        return;
    JSON_EACH (each, json_peek(object->spec, "drivers")) {
        struct slice name = json_peek_word(each.value, "name");
        if (!name.size || limit_of(object, name) == INT64_MAX)
            continue;
        struct limited_driver *driver = map_get(&world->limited_drivers, name);
        if (!driver) {
            driver = MEMORY_NEW(struct limited_driver);
            driver->name = slice_copy(name);
            map_put(&world->limited_drivers, (struct slice){driver->name, name.size}, driver);
        }
        if ((driver->nodes += sign))
            continue;
        map_remove(&world->limited_drivers, name);
        free(driver->name);
        free(driver);
    }
}

void kube_disks_write(const struct kube_world *world, const struct kube_pod *pod,
                      struct buffer *out)
{
    const char *before = "{";
    JSON_EACH (entry, pod->volumes) {
        const struct kube_object *volume = volume_of(world, pod, entry.value);
        if (!driver_of(volume).size || !map_get(&world->limited_drivers, driver_of(volume)))
            continue;
        buffer_printf(out, "%s\"%s\":\"%.*s\"", before, volume->key, SLICE_ARGS(driver_of(volume)));
        before = ",";
    }
    buffer_append_text(out, before[0] == ',' ? "}" : "");
}

/* `there` has the volumes of the pods on its node, by name. */
static bool has_room(const struct kube_object *drivers, const struct map *there, struct slice disks)
{
    JSON_EACH (disk, disks) {
        struct slice driver = json_peek_word(disk.value, "");
        int64_t count = 0;
        if (map_get(there, disk.key))
            continue;
        MAP_EACH (entry, there)
            count += slice_equal(driver_of(entry->value), driver);
        JSON_EACH (other, disks)
            count += slice_equal(other.value, disk.value) && !map_get(there, other.key);
        if (count > limit_of(drivers, driver))
            return false;
    }
    return true;
}

static void attach(struct map *by_node, const struct kube_world *world, const struct kube_pod *pod)
{
    const struct kube_node *node = world->listener.locate(world->listener.context, pod);
    if (!node)
        return;
    struct map *attached = map_get(by_node, node->object.name);
    if (!attached)
        map_put(by_node, node->object.name, attached = MEMORY_NEW(struct map));
    JSON_EACH (entry, pod->volumes) {
        const struct kube_object *volume = volume_of(world, pod, entry.value);
        if (volume)
            map_put(attached, volume->name, (void *)volume);
    }
}

void kube_disks_survey(struct map *full, const struct kube_world *world, struct slice disks,
                       const struct kube_pod *self)
{
    struct map by_node = {0};
    KUBE_EACH (object, world, KUBE_POD) {
        const struct kube_pod *pod = kube_pod_of(object);
        if (pod != self && pod->volumes.size && !kube_pod_has_ended(pod))
            attach(&by_node, world, pod);
    }
    KUBE_EACH (drivers, world, KUBE_NODE_DRIVERS) {
        const struct map *there = map_get(&by_node, drivers->name);
        if (!has_room(drivers, there ? there : &(struct map){0}, disks))
            map_put(full, drivers->name, drivers);
    }
    MAP_EACH (entry, &by_node) {
        map_free(entry->value);
        free(entry->value);
    }
    map_free(&by_node);
}
