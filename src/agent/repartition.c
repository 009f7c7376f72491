#include "agent/repartition.h"

#include "os/log.h"
#include "sense/nvidia_mig.h"

struct task {
    char *uuid;
    char *profiles;
};

static void work(void *argument)
{
    struct task *task = argument;
    struct error error;
    if (nvidia_mig_repartition(task->uuid, slice_of(task->profiles), &error))
        log_info("%s has been repartitioned for %s", task->uuid, task->profiles);
    else
        log_warning("%s was not repartitioned: %s", task->uuid, error.message);
    free(task->profiles);
    free(task->uuid);
    free(task);
}

/* A member holds its instance even while it has no process there. */
static bool is_held(const struct supervisor *supervisor, struct slice uuid)
{
    struct supervisor_tenants tenants = supervisor_tenants(supervisor);
    bool is = false;
    ARRAY_EACH (tenant, &tenants.all) {
        for (struct slice rest = msgpack_items(tenant->gpus), gpu; msgpack_take(&rest, &gpu);)
            is |= slice_equal(msgpack_get_bytes(gpu, "uuid"), uuid);
    }
    ARRAY_FREE(&tenants.all);
    return is;
}

void repartition_start(struct offload_slot *slot, const struct supervisor *supervisor,
                       struct slice order)
{
    struct slice uuid = msgpack_get_bytes(order, "uuid");
    if (slot->running || is_held(supervisor, uuid))
        return;
    struct task *task = MEMORY_NEW(struct task);
    *task = (struct task){slice_copy(uuid), slice_copy(msgpack_get_bytes(order, "profiles"))};
    offload_start(slot, work, task);
}
