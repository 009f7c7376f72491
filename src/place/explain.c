/* Why there is no room for a demand. */
#include <inttypes.h>

#include "base/units.h"
#include "place/place.h"

/* In order of how near a miss it is. */
enum cause {
    CAUSE_DOWN,
    CAUSE_RESREQ,
    CAUSE_GPUS,
    CAUSE_MEM,
    CAUSE_CPUS,
    CAUSE_COUNT,
};

struct miss {
    const struct lot *lot;
    int64_t members;  /* how many would fit */
    enum cause cause; /* what keeps out one more */
};

static struct miss measure(const struct search *search, const struct lot *lot)
{
    const struct demand *demand = search->demand;
    struct resreq_subject host = {search->fleet->ontology, lot->machine->entity};
    bool is_ever = search->horizon == HORIZON_EVER;
    if (!is_ever && !lot->machine->up)
        return (struct miss){lot, 0, CAUSE_DOWN};
    if (demand->resreq && !(is_ever ? resreq_could_select : resreq_selects)(demand->resreq, &host))
        return (struct miss){lot, 0, CAUSE_RESREQ};
    struct room room;
    room_of(&room, lot, search->horizon);
    int64_t members = room_members(&room, demand);
    unsigned lacks = room_lacks(&room, demand, members + 1);
    return (struct miss){lot, members,
                         lacks & ASSET_BIT(ASSET_GPU)   ? CAUSE_GPUS
                         : lacks & ASSET_BIT(ASSET_MEM) ? CAUSE_MEM
                                                        : CAUSE_CPUS};
}

static void describe_gpus(const struct search *search, const struct lot *lot, struct buffer *out)
{
    struct demand one = *search->demand;
    one.gpu_milli = one.gpu_milli < 1000 ? one.gpu_milli : 1000;
    size_t count = 0, with_room = 0, broken = 0, foreign = 0;
    int64_t largest = 0;
    for (uint32_t index = lot->first_gpu; index < lot->end_gpu; index++) {
        const struct machine_gpu *gpu = &lot->machine->gpus.items[index];
        struct lot alone = *lot;
        struct room room;
        alone.end_gpu = (alone.first_gpu = index) + 1;
        room_of(&room, &alone, search->horizon);
        with_room += !(room_lacks(&room, &one, 1) & ASSET_BIT(ASSET_GPU));
        count += gpu->exists;
        broken += gpu->exists && (gpu->is_broken || gpu->is_missing);
        foreign += gpu->exists && gpu->is_foreign;
        largest = gpu->mem_bytes > largest ? gpu->mem_bytes : largest;
    }
    if (search->horizon == HORIZON_EVER) {
        buffer_printf(out, "has %zu gpu%s", count, count == 1 ? "" : "s");
        if (one.gpu_mem_bytes && largest) {
            buffer_append_text(out, " of at most ");
            units_format_size(out, largest);
        }
        return;
    }
    buffer_printf(out, "has room on %zu of %zu gpus", with_room, count);
    if (broken)
        buffer_printf(out, ", %zu unhealthy", broken);
    if (foreign)
        buffer_printf(out, ", %zu in use outside tutti", foreign);
}

static void describe_values(const struct fleet *fleet, const struct machine *machine,
                            const struct resreq *resreq, struct buffer *out)
{
    size_t count;
    const resource_id *ids = resreq_resources(resreq, &count);
    buffer_append_text(out, count ? "has" : "does not match");
    for (size_t i = 0; i < count && i < 8; i++) {
        struct value value = ontology_get(fleet->ontology, machine->entity, ids[i]);
        buffer_printf(out, "%s %s ", i ? "," : "",
                      schema_resource(ontology_schema(fleet->ontology), ids[i])->name);
        if (value.type == VALUE_NUMERIC)
            buffer_printf(out, "= %.10g", value.number);
        else if (value.type == VALUE_STRING)
            buffer_printf(out, "= '%.100s'", value.string);
        else if (value.type == VALUE_BOOLEAN)
            buffer_append_text(out, value.boolean ? "= true" : "= false");
        else
            buffer_append_text(out, "unknown");
    }
}

static void describe_amount(void (*format)(struct buffer *, int64_t), int64_t left, int64_t all,
                            const char *noun, enum horizon horizon, struct buffer *out)
{
    buffer_append_text(out, "has ");
    if (horizon != HORIZON_EVER) {
        format(out, left > 0 ? left : 0);
        buffer_append_text(out, " of ");
    }
    format(out, all);
    buffer_printf(out, " %s%s", noun, horizon != HORIZON_EVER ? " free" : "");
}

/* What the host has of the thing that it lacks: "has 1 of 2 cpus free". */
static void describe_miss(const struct search *search, struct miss miss, struct buffer *out)
{
    const struct assets *all = &miss.lot->capacity;
    struct room room;
    room_of(&room, miss.lot, search->horizon);
    if (miss.cause == CAUSE_RESREQ)
        describe_values(search->fleet, miss.lot->machine, search->demand->resreq, out);
    else if (miss.cause == CAUSE_GPUS)
        describe_gpus(search, miss.lot, out);
    else if (miss.cause == CAUSE_MEM)
        describe_amount(units_format_size, room.mem_bytes, all->of[ASSET_MEM], "mem",
                        search->horizon, out);
    else if (miss.cause == CAUSE_CPUS)
        describe_amount(units_format_milli, room.cpu_milli, all->of[ASSET_CPU], "cpus",
                        search->horizon, out);
    else
        buffer_append_text(out, "is down");
    if (search->fleet->governance->groups.count > 1)
        buffer_printf(out, " in group %s",
                      search->fleet->governance->groups.items[miss.lot->group].name);
}

void place_describe_need(const struct demand *demand, struct buffer *out)
{
    buffer_append_text(out, "needs ");
    if (demand->members > 1)
        buffer_printf(out, "%" PRId64 " members, each with ", demand->members);
    units_format_milli(out, demand->cpu_milli);
    buffer_append_text(out, demand->cpu_milli == 1000 ? " cpu" : " cpus");
    if (demand->mem_bytes) {
        buffer_append_text(out, ", ");
        units_format_size(out, demand->mem_bytes);
        buffer_append_text(out, " mem");
    }
    if (demand->gpu_milli) {
        buffer_append_text(out, ", ");
        units_format_milli(out, demand->gpu_milli);
        buffer_append_text(out, demand->gpu_milli == 1000 ? " gpu" : " gpus");
    }
    if (demand->gpu_mem_bytes) {
        buffer_append_text(out, ", ");
        units_format_size(out, demand->gpu_mem_bytes);
        buffer_append_text(out, " gpu_mem");
    }
}

static bool is_nearer(struct miss a, struct miss b)
{
    return a.members != b.members ? a.members > b.members : a.cause > b.cause;
}

void place_explain(const struct search *search, const uint32_t *groups, size_t group_count,
                   struct buffer *out)
{
    static const char *const causes[] = {
        [CAUSE_DOWN] = "down",          [CAUSE_RESREQ] = "outside the resReq",
        [CAUSE_GPUS] = "short of gpus", [CAUSE_MEM] = "short of mem",
        [CAUSE_CPUS] = "short of cpus",
    };
    size_t counts[CAUSE_COUNT] = {0};
    int64_t most = 0;
    struct miss nearest = {0};
    for (size_t i = 0; i < group_count; i++) {
        int64_t members = 0;
        ARRAY_EACH (lot, &search->fleet->pools[groups[i]].lots) {
            if (!assets_present(&(*lot)->capacity))
                continue;
            struct miss miss = measure(search, *lot);
            counts[miss.cause]++;
            members += miss.members;
            if (!nearest.lot || is_nearer(miss, nearest))
                nearest = miss;
        }
        most = members > most ? members : most;
    }
    if (!nearest.lot) {
        bool has_groups = search->fleet->governance->groups.count > 1;
        buffer_printf(out, "; no host has joined%s", has_groups ? " its groups" : "");
        return;
    }
    if (most)
        buffer_printf(out, "; there is room for %" PRId64, most);
    const char *separator = "; ";
    for (size_t cause = 0; cause < CAUSE_COUNT; cause++) {
        if (counts[cause]) {
            buffer_printf(out, "%s%zu %s %s", separator, counts[cause],
                          counts[cause] == 1 ? "host is" : "hosts are", causes[cause]);
            separator = ", ";
        }
    }
    buffer_printf(out, "; the nearest, %s, ", nearest.lot->machine->name);
    if (nearest.members)
        buffer_printf(out, "fits only %" PRId64 ", as it ", nearest.members);
    describe_miss(search, nearest, out);
}
