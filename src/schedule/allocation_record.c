/* An allocation as it is stored, and as users see it. */
#include "schedule/allocation.h"

static void encode_member(const struct member *member, struct buffer *out)
{
    const struct grant *grant = &member->grant;
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "host"), grant->machine->name);
    msgpack_put_text(msgpack_field(map, "boot_id"), member->boot_id);
    msgpack_put_int(msgpack_field(map, "started_at_ms"), member->started_at_ms);
    msgpack_put_int(msgpack_field(map, "cpu_milli"), grant->amount.of[ASSET_CPU]);
    msgpack_put_int(msgpack_field(map, "mem_bytes"), grant->amount.of[ASSET_MEM]);
    if (member->is_shed) {
        msgpack_put_bool(msgpack_field(map, "shed"), true);
        msgpack_put_bool(msgpack_field(map, "ended"), member->ended);
    }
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

static void encode_members(const member_array *members, struct buffer *out)
{
    struct msgpack_open array = msgpack_begin_array(out);
    ARRAY_EACH (member, members)
        encode_member(*member, msgpack_item(array));
}

void allocation_encode(const struct allocation *allocation, struct msgpack_open map)
{
    msgpack_put_int(msgpack_field(map, "grace_ms"), allocation->grace_ms);
    encode_members(&allocation->members, msgpack_field(map, "members"));
    if (allocation->holds.count)
        encode_members(&allocation->holds, msgpack_field(map, "holds"));
}

static bool decode_grant(struct grant *grant, struct slice map)
{
    int64_t index, node, milli, bytes;
    for (struct slice rest = msgpack_items(msgpack_get(map, "cpus")); rest.size;) {
        if (!msgpack_take_int(&rest, FLEET_MAX_CPU_INDEX, &index) ||
            !msgpack_take_int(&rest, FLEET_MAX_CPU_INDEX, &node))
            return false;
        ARRAY_PUSH(&grant->cpus, (struct layout_cpu){(uint32_t)index, (uint32_t)node});
    }
    for (struct slice rest = msgpack_items(msgpack_get(map, "gpus")); rest.size;) {
        if (!msgpack_take_int(&rest, FLEET_MAX_GPU_INDEX - 1, &index) ||
            !msgpack_take_int(&rest, 1000, &milli) || !msgpack_take_int(&rest, ASSETS_MOST, &bytes))
            return false;
        ARRAY_PUSH(&grant->gpus, (struct gpu_share){(uint32_t)index, milli, bytes});
        grant->amount.of[ASSET_GPU] += milli;
    }
    int64_t cpu_milli = grant->amount.of[ASSET_CPU] = msgpack_get_int(map, "cpu_milli", -1);
    int64_t mem_bytes = grant->amount.of[ASSET_MEM] = msgpack_get_int(map, "mem_bytes", -1);
    return cpu_milli >= 0 && cpu_milli < ASSETS_MOST && mem_bytes >= 0 && mem_bytes < ASSETS_MOST;
}

static bool decode_members(struct allocation *allocation, member_array *members, struct slice array,
                           struct fleet *fleet, int64_t now_ms)
{
    for (struct slice rest = msgpack_items(array), map; msgpack_take(&rest, &map);) {
        struct slice host = msgpack_get_bytes(map, "host");
        if (host.size == 0)
            return false;
        bool is_held = members == &allocation->holds;
        struct member *member = MEMORY_NEW(struct member);
        *member = (struct member){
            .grant.machine = fleet_add(fleet, host, now_ms),
            .allocation = allocation,
            .is_shed = msgpack_get_flag(map, "shed"),
            .ended = msgpack_get_flag(map, "ended"),
            .rank = is_held ? MEMBER_NO_RANK : (int64_t)members->count,
            .started_at_ms = msgpack_get_int(map, "started_at_ms", 0),
            .boot_id = is_held ? NULL : slice_copy(msgpack_get_bytes(map, "boot_id")),
        };
        list_init(&member->link);
        ARRAY_PUSH(members, member);
        allocation->ended_count += member->ended;
        if (!decode_grant(&member->grant, map))
            return false;
    }
    return true;
}

bool allocation_decode(struct allocation *allocation, struct slice map, struct fleet *fleet,
                       int64_t now_ms)
{
    allocation->grace_ms = msgpack_get_int(map, "grace_ms", CONSUMER_DEFAULT_GRACE_MS);
    return decode_members(allocation, &allocation->members, msgpack_get(map, "members"), fleet,
                          now_ms) &&
           decode_members(allocation, &allocation->holds, msgpack_get(map, "holds"), fleet, now_ms);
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
        const struct grant *grant = &(*member)->grant;
        if ((*member)->is_shed && (*member)->ended)
            continue;
        struct msgpack_open map = msgpack_begin_map(msgpack_item(members));
        msgpack_put_int(msgpack_field(map, "rank"), (*member)->rank);
        msgpack_put_text(msgpack_field(map, "host"), grant->machine->name);
        struct msgpack_open cpus = msgpack_begin_array(msgpack_field(map, "cpus"));
        ARRAY_EACH (cpu, &grant->cpus)
            msgpack_put_int(msgpack_item(cpus), cpu->index);
        struct msgpack_open gpus = msgpack_begin_array(msgpack_field(map, "gpus"));
        ARRAY_EACH (gpu, &grant->gpus)
            msgpack_put_int(msgpack_item(gpus), gpu->index);
        describe_numa_nodes(grant, msgpack_field(map, "numa_nodes"));
    }
}
