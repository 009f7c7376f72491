#include "schedule/allocation.h"

#include <assert.h>

#include "base/text.h"
#include "wire/msgpack.h"

void allocation_place(struct allocation *allocation, const struct fleet *fleet,
                      const struct demand *demand)
{
    assert(allocation->members.count == 0);
    struct grant *grants = memory_zeroed((size_t)demand->members, sizeof(*grants));
    place_choose(fleet, demand, grants);
    for (int64_t rank = 0; rank < demand->members; rank++)
        ARRAY_PUSH(&allocation->members,
                   (struct member){grants[rank], text_copy(grants[rank].machine->boot_id)});
    allocation->charged = true;
    free(grants);
}

void allocation_release(struct allocation *allocation)
{
    if (!allocation->charged)
        return;
    ARRAY_EACH (member, &allocation->members)
        grant_release(&member->grant);
    allocation->charged = false;
}

static void member_free(struct member *member)
{
    grant_free(&member->grant);
    free(member->boot_id);
}

void allocation_free(struct allocation *allocation)
{
    allocation_release(allocation);
    ARRAY_EACH (member, &allocation->members)
        member_free(member);
    ARRAY_FREE(&allocation->members);
    allocation->ended_count = 0;
}

void allocation_encode(const struct allocation *allocation, struct buffer *out)
{
    struct msgpack_open members = msgpack_begin_array(out);
    ARRAY_EACH (member, &allocation->members) {
        const struct grant *grant = &member->grant;
        struct msgpack_open map = msgpack_begin_map(msgpack_item(members));
        msgpack_put_text(msgpack_field(map, "host"), grant->machine->name);
        msgpack_put_text(msgpack_field(map, "boot_id"), member->boot_id);
        msgpack_put_int(msgpack_field(map, "cpu_milli"), grant->cpu_milli);
        msgpack_put_int(msgpack_field(map, "mem_bytes"), grant->mem_bytes);
        struct msgpack_open cpus = msgpack_begin_array(msgpack_field(map, "cpus"));
        ARRAY_EACH (cpu, &grant->cpus) {
            msgpack_put_int(msgpack_item(cpus), cpu->index);
            msgpack_put_int(msgpack_item(cpus), cpu->numa_node);
        }
        struct msgpack_open gpus = msgpack_begin_array(msgpack_field(map, "gpus"));
        ARRAY_EACH (gpu, &grant->gpus) {
            msgpack_put_int(msgpack_item(gpus), gpu->index);
            msgpack_put_int(msgpack_item(gpus), gpu->milli);
            msgpack_put_int(msgpack_item(gpus), gpu->mem_bytes);
        }
    }
}

static bool decode_grant(struct grant *grant, struct slice map, bool must_be_free)
{
    int64_t index, node, milli, bytes;
    grant->cpu_milli = msgpack_get_int(map, "cpu_milli", -1);
    grant->mem_bytes = msgpack_get_int(map, "mem_bytes", -1);
    for (struct slice rest = msgpack_items(msgpack_get(map, "cpus")); rest.size;) {
        if (!msgpack_take_int(&rest, FLEET_MAX_CPU_INDEX, &index) ||
            !msgpack_take_int(&rest, FLEET_MAX_CPU_INDEX, &node) ||
            (must_be_free && machine_cpu_is_bound(grant->machine, (uint32_t)index)))
            return false;
        ARRAY_PUSH(&grant->cpus, (struct machine_cpu){(uint32_t)index, (uint32_t)node});
    }
    for (struct slice rest = msgpack_items(msgpack_get(map, "gpus")); rest.size;) {
        if (!msgpack_take_int(&rest, FLEET_MAX_GPU_INDEX, &index) ||
            !msgpack_take_int(&rest, 1000, &milli) || !msgpack_take_int(&rest, INT64_MAX, &bytes) ||
            (must_be_free && machine_gpu_use(grant->machine, (uint32_t)index).milli + milli > 1000))
            return false;
        ARRAY_PUSH(&grant->gpus, (struct gpu_share){(uint32_t)index, milli, bytes});
    }
    return grant->cpu_milli >= 0 && grant->mem_bytes >= 0;
}

bool allocation_decode(struct allocation *allocation, struct slice members, struct fleet *fleet,
                       bool charge, int64_t now_ms)
{
    allocation->charged = charge;
    for (struct slice rest = msgpack_items(members), map; msgpack_take(&rest, &map);) {
        struct slice host = msgpack_get_bytes(map, "host");
        if (host.size == 0)
            return false;
        struct member member = {{fleet_add(fleet, host, now_ms)},
                                slice_copy(msgpack_get_bytes(map, "boot_id"))};
        if (!decode_grant(&member.grant, map, charge)) {
            member_free(&member);
            return false;
        }
        if (charge)
            grant_charge(&member.grant);
        ARRAY_PUSH(&allocation->members, member);
    }
    return true;
}

static void describe_numa_nodes(const struct grant *grant, struct buffer *out)
{
    struct msgpack_open nodes = msgpack_begin_array(out);
    for (size_t i = 0; i < grant->cpus.count; i++) {
        size_t first = 0;
        while (grant->cpus.items[first].numa_node != grant->cpus.items[i].numa_node)
            first++;
        if (first == i)
            msgpack_put_int(msgpack_item(nodes), grant->cpus.items[i].numa_node);
    }
}

void allocation_describe(const struct allocation *allocation, struct buffer *out)
{
    struct msgpack_open members = msgpack_begin_array(out);
    ARRAY_EACH (member, &allocation->members) {
        struct msgpack_open map = msgpack_begin_map(msgpack_item(members));
        msgpack_put_text(msgpack_field(map, "host"), member->grant.machine->name);
        struct msgpack_open cpus = msgpack_begin_array(msgpack_field(map, "cpus"));
        ARRAY_EACH (cpu, &member->grant.cpus)
            msgpack_put_int(msgpack_item(cpus), cpu->index);
        struct msgpack_open gpus = msgpack_begin_array(msgpack_field(map, "gpus"));
        ARRAY_EACH (gpu, &member->grant.gpus)
            msgpack_put_int(msgpack_item(gpus), gpu->index);
        describe_numa_nodes(&member->grant, msgpack_field(map, "numa_nodes"));
    }
}
