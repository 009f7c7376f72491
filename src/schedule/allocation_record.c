/* An allocation as it is stored, and as users see it. */
#include "schedule/allocation.h"

#include "place/mig.h"
#include "schedule/report.h"

static const char *const numa_policies[] = {
    [NUMA_UNSTATED] = "",
    [NUMA_STRICT_LOCAL] = "strict_local",
    [NUMA_PREFERRED] = "preferred",
    [NUMA_INTERLEAVE] = "interleave",
};

static void encode_extras(const struct extras *extras, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "numa_policy"), numa_policies[extras->numa_policy]);
    msgpack_put_bool(msgpack_field(map, "roams"), extras->roams);
    struct msgpack_open nodes = msgpack_begin_array(msgpack_field(map, "nodes"));
    ARRAY_EACH (node, &extras->nodes) {
        msgpack_put_int(msgpack_item(nodes), node->number);
        msgpack_put_int(msgpack_item(nodes), node->mem_bytes);
    }
    struct msgpack_open reserves = msgpack_begin_array(msgpack_field(map, "reserves"));
    ARRAY_EACH (reserve, &extras->reserves) {
        struct msgpack_open each = msgpack_begin_map(msgpack_item(reserves));
        msgpack_put_text(msgpack_field(each, "name"), reserve->name);
        msgpack_put_double(msgpack_field(each, "amount"), reserve->amount);
        msgpack_put_int(msgpack_field(each, "duration_ms"), reserve->duration_ms);
        msgpack_put_bool(msgpack_field(each, "decays"), reserve->decays);
    }
}

static void encode_member(const struct member *member, struct buffer *out)
{
    const struct grant *grant = &member->grant;
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "host"), grant->machine->name);
    msgpack_put_text(msgpack_field(map, "boot_id"), member->boot_id);
    msgpack_put_int(msgpack_field(map, "started_at_ms"), grant->started_at_ms);
    msgpack_put_int(msgpack_field(map, "cpu_milli"), grant->amount.of[ASSET_CPU]);
    msgpack_put_int(msgpack_field(map, "mem_bytes"), grant->amount.of[ASSET_MEM]);
    if (grant->binds && !grant->cpus.count)
        msgpack_put_bool(msgpack_field(map, "binds"), true);
    if (grant->extras)
        encode_extras(grant->extras, msgpack_field(map, "extras"));
    if (member->has_blamed_host)
        msgpack_put_bool(msgpack_field(map, "blamed"), true);
    if (member->is_shed)
        msgpack_put_bool(msgpack_field(map, "shed"), true);
    if (member->is_shed || member->rank == MEMBER_NO_RANK)
        msgpack_put_bool(msgpack_field(map, "ended"), member->ended);
    if (grant->gpus.count && grant->gpus.items->instances)
        msgpack_put_int(msgpack_field(map, "mig_slot"), mig_slot(grant->gpus.items));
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
    const struct swap *swap = &allocation->swap;
    if (!swap->turn)
        return;
    struct msgpack_open turns = msgpack_begin_map(msgpack_field(map, "swap"));
    msgpack_put_int(msgpack_field(turns, "turn"), swap->turn);
    msgpack_put_int(msgpack_field(turns, "turned_at_ms"), swap->turned_at_ms);
    msgpack_put_int(msgpack_field(turns, "away_ms"), swap->away_ms);
    msgpack_put_bool(msgpack_field(turns, "parked"), swap->is_parked);
    encode_members(&swap->husks, msgpack_field(turns, "husks"));
}

/* What was reserved of a resource that is no longer declared is of no use to anyone. */
static bool decode_extras(struct extras *extras, struct slice map, const struct schema *schema)
{
    int64_t number, bytes;
    for (size_t i = 0; i < COUNT_OF(numa_policies); i++) {
        if (slice_is(msgpack_get_bytes(map, "numa_policy"), numa_policies[i]))
            extras->numa_policy = (enum numa_policy)i;
    }
    extras->roams = msgpack_get_flag(map, "roams");
    for (struct slice rest = msgpack_items(msgpack_get(map, "nodes")); rest.size;) {
        if (!msgpack_take_int(&rest, FLEET_MAX_CPU_INDEX, &number) ||
            !msgpack_take_int(&rest, ASSETS_MOST, &bytes))
            return false;
        ARRAY_PUSH(&extras->nodes, (struct node_share){(uint32_t)number, bytes});
    }
    for (struct slice rest = msgpack_items(msgpack_get(map, "reserves")), each;
         msgpack_take(&rest, &each);) {
        resource_id id = schema_find(schema, msgpack_get_bytes(each, "name"));
        if (id != RESOURCE_NONE)
            ARRAY_PUSH(&extras->reserves,
                       (struct reserve){id, schema_resource(schema, id)->name,
                                        msgpack_number(msgpack_get(each, "amount"), 0),
                                        msgpack_get_int(each, "duration_ms", 0),
                                        msgpack_get_flag(each, "decays")});
    }
    return true;
}

static bool decode_grant(struct grant *grant, struct slice map, const struct schema *schema)
{
    struct slice extras = msgpack_get(map, "extras");
    grant->extras = extras.size ? MEMORY_NEW(struct extras) : NULL;
    grant->binds = msgpack_get_flag(map, "binds");
    if (grant->extras && !decode_extras(grant->extras, extras, schema))
        return false;
    int64_t index, node, milli, bytes, slot = msgpack_get_int(map, "mig_slot", -1);
    uint32_t instances = slot >= 0 && slot < LAYOUT_MIG_SLOTS ? mig_bit((unsigned)slot) : 0;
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
        ARRAY_PUSH(&grant->gpus, (struct gpu_share){(uint32_t)index, instances, milli, bytes});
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
        bool is_held = members != &allocation->members;
        struct member *member = MEMORY_NEW(struct member);
        *member = (struct member){
            .grant.machine = fleet_add(fleet, host, now_ms),
            .allocation = allocation,
            .is_shed = msgpack_get_flag(map, "shed"),
            .ended = msgpack_get_flag(map, "ended"),
            .has_blamed_host = msgpack_get_flag(map, "blamed"),
            .rank = is_held ? MEMBER_NO_RANK : (int64_t)members->count,
            .grant.started_at_ms = msgpack_get_int(map, "started_at_ms", 0),
            .boot_id = is_held ? NULL : slice_copy(msgpack_get_bytes(map, "boot_id")),
        };
        list_init(&member->link);
        ARRAY_PUSH(members, member);
        allocation->ended_count += member->ended && !is_held;
        if (!decode_grant(&member->grant, map, ontology_schema(fleet->ontology)))
            return false;
    }
    return true;
}

bool allocation_decode(struct allocation *allocation, struct slice map, struct fleet *fleet,
                       int64_t now_ms)
{
    allocation->grace_ms = msgpack_get_int(map, "grace_ms", CONSUMER_DEFAULT_GRACE_MS);
    struct slice turns = msgpack_get(map, "swap");
    struct swap *swap = &allocation->swap;
    *swap =
        (struct swap){msgpack_get_int(turns, "turn", 0), msgpack_get_int(turns, "turned_at_ms", 0),
                      msgpack_get_int(turns, "away_ms", 0), msgpack_get_flag(turns, "parked")};
    return decode_members(allocation, &allocation->members, msgpack_get(map, "members"), fleet,
                          now_ms) &&
           decode_members(allocation, &allocation->holds, msgpack_get(map, "holds"), fleet,
                          now_ms) &&
           decode_members(allocation, &swap->husks, msgpack_get(turns, "husks"), fleet, now_ms) &&
           swap->husks.count == swap_turn_is_out(swap->turn) &&
           (!swap->turn || allocation->members.count == 1);
}

/* Those of its memory, if that is placed; and else those of its CPUs. */
static void describe_numa_nodes(const struct grant *grant, struct buffer *out)
{
    struct msgpack_open nodes = msgpack_begin_array(out);
    if (grant->extras && grant->extras->nodes.count) {
        ARRAY_EACH (node, &grant->extras->nodes)
            msgpack_put_int(msgpack_item(nodes), node->number);
        return;
    }
    for (size_t i = 0; i < grant->cpus.count; i++) {
        size_t first = 0;
        while (grant->cpus.items[first].numa_node != grant->cpus.items[i].numa_node)
            first++;
        if (first == i)
            msgpack_put_int(msgpack_item(nodes), grant->cpus.items[i].numa_node);
    }
}

struct msgpack_open allocation_describe_grant(const struct grant *grant, int64_t rank,
                                              struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_int(msgpack_field(map, "rank"), rank);
    msgpack_put_text(msgpack_field(map, "host"), grant->machine->name);
    struct msgpack_open cpus = msgpack_begin_array(msgpack_field(map, "cpus"));
    ARRAY_EACH (cpu, &grant->cpus)
        msgpack_put_int(msgpack_item(cpus), cpu->index);
    struct msgpack_open gpus = msgpack_begin_array(msgpack_field(map, "gpus"));
    ARRAY_EACH (gpu, &grant->gpus)
        msgpack_put_int(msgpack_item(gpus), gpu->index);
    if (grant->gpus.count && grant->gpus.items->instances)
        msgpack_put_int(msgpack_field(map, "mig"),
                        grant->gpus.items->index * LAYOUT_MIG_SLOTS + mig_slot(grant->gpus.items));
    describe_numa_nodes(grant, msgpack_field(map, "numa_nodes"));
    return map;
}

void allocation_describe(const struct allocation *allocation, struct buffer *out)
{
    struct msgpack_open members = msgpack_begin_array(out);
    ARRAY_EACH (member, &allocation->members) {
        if (!((*member)->is_shed && (*member)->ended))
            allocation_describe_grant(&(*member)->grant, (*member)->rank, msgpack_item(members));
    }
}
