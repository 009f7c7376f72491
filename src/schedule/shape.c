/* The shapes of waiting work, and the groups in which each could ever run. */
#include "base/text.h"
#include "schedule/line.h"

static bool find_groups(const struct governance *governance, struct shape *shape,
                        struct error *error)
{
    shape->groups.count = 0;
    for (uint32_t group = 0; !shape->group_names && group < governance->groups.count; group++)
        ARRAY_PUSH(&shape->groups, group);
    for (struct slice rest = slice_of(shape->group_names); rest.size;) {
        uint32_t group;
        if (!governance_find_group(governance, slice_cut(&rest, ','), &group, error))
            return false;
        bool is_new = true;
        ARRAY_EACH (earlier, &shape->groups)
            is_new &= *earlier != group;
        if (is_new)
            ARRAY_PUSH(&shape->groups, group);
    }
    return true;
}

/* A lone word may name a host, so what fails now may compile once that has joined. */
static bool compile(const struct fleet *fleet, struct shape *shape, struct error *error)
{
    if (!shape->resreq_text || shape->resreq)
        return true;
    size_t offset;
    struct slice text = slice_of(shape->resreq_text);
    shape->demand.resreq = shape->resreq = resreq_compile(text, fleet->ontology, &offset, error);
    if (shape->resreq)
        return true;
    resreq_show_fault(text, offset, error);
    return error_prefix(error, "resreq");
}

/* A slice's charge depends on the size of its GPU, so for one all the lots are looked at. */
static void consider(struct fleet *fleet, struct shape *shape, uint32_t group)
{
    const struct demand *demand = &shape->demand;
    struct search search = {fleet, demand, HORIZON_EVER};
    const lot_array *lots = &fleet->pools[group].lots;
    int64_t members = 0, largest_bytes = 0;
    for (size_t i = 0; i < lots->count && (members < demand->members || demand->gpu_mem_bytes);
         i++) {
        const struct lot *lot = lots->items[i];
        int64_t count = place_count(&search, lot);
        members += count;
        for (uint32_t index = lot->first_gpu; count && index < lot->end_gpu; index++) {
            int64_t bytes = lot->machine->gpus.items[index].mem_bytes;
            largest_bytes = bytes > largest_bytes ? bytes : largest_bytes;
        }
    }
    if (members < demand->members)
        return;
    struct prospect prospect = {group, demand_charge(demand, largest_bytes)};
    assets_add(&prospect.need, &prospect.each, demand->members);
    ARRAY_PUSH(&shape->prospects, prospect);
}

void shape_review(struct lines *lines, struct shape *shape)
{
    if (shape->reviewed_in == lines->generation)
        return;
    shape->reviewed_in = lines->generation;
    shape->prospects.count = 0;
    free(shape->fault);
    shape->fault = NULL;
    struct error error;
    if (!find_groups(lines->fleet->governance, shape, &error) ||
        !compile(lines->fleet, shape, &error)) {
        shape->fault = text_copy(error.message);
        return;
    }
    ARRAY_EACH (group, &shape->groups)
        consider(lines->fleet, shape, *group);
}

struct shape *lines_shape(struct lines *lines, const struct demand *demand, const char *groups,
                          const char *resreq)
{
    struct buffer key = {0};
    buffer_append(&key, demand, offsetof(struct demand, resreq));
    buffer_append_slice(&key, slice_of(groups));
    buffer_append(&key, "", 1);
    buffer_append_slice(&key, slice_of(resreq));
    struct shape *shape = map_get(&lines->shapes, buffer_slice(&key));
    if (shape) {
        buffer_free(&key);
    } else {
        shape = MEMORY_NEW(struct shape);
        *shape = (struct shape){.demand = *demand,
                                .group_names = text_copy(groups),
                                .resreq_text = text_copy(resreq),
                                .key = key};
        shape->demand.resreq = NULL;
        map_put(&lines->shapes, buffer_slice(&shape->key), shape);
    }
    shape_review(lines, shape);
    return shape;
}

struct prospect *shape_prospect(const struct shape *shape, uint32_t group)
{
    ARRAY_EACH (prospect, &shape->prospects) {
        if (prospect->group == group)
            return prospect;
    }
    return NULL;
}
