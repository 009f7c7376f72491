#include "federate/synopsis.h"

#include "base/text.h"

static const struct {
    const char *whole;
    const char *free;
    double unit;
} amounts[ASSET_COUNT] = {
    [ASSET_GPU] = {"cluster_gpus", "cluster_gpus_free", 1000},
    [ASSET_CPU] = {"cluster_cpus", "cluster_cpus_free", 1000},
    [ASSET_MEM] = {"cluster_mem", "cluster_mem_free", 1 << 20},
};

static const struct {
    const char *name;
    const char *of_hosts;
} lists[] = {{"cluster_regions", "region"}, {"cluster_jurisdictions", "jurisdiction"}};

bool synopsis_lists(struct slice list, const char *word)
{
    while (list.size) {
        if (slice_is(slice_cut(&list, ','), word))
            return true;
    }
    return false;
}

/* Hosts that are away count, since they may come back. */
static void put_list(const struct fleet *fleet, size_t which, struct msgpack_open map)
{
    resource_id resource = schema_builtin(ontology_schema(fleet->ontology), lists[which].of_hosts);
    struct buffer list = {0};
    bool is_whole = true;
    for (size_t row = 0; is_whole && row < fleet->machines.count; row++) {
        const struct machine *machine = fleet->machines.items[row];
        struct value value =
            machine ? ontology_get(fleet->ontology, machine->entity, resource) : value_unknown();
        if (value.type != VALUE_STRING || synopsis_lists(buffer_slice(&list), value.string))
            continue;
        buffer_printf(&list, "%s%s", list.size ? "," : "", value.string);
        is_whole = list.size <= SYNOPSIS_MOST_TEXT_BYTES && !strchr(value.string, ',');
    }
    if (is_whole)
        msgpack_put_text(msgpack_field(map, lists[which].name), buffer_text(&list));
    buffer_free(&list);
}

void synopsis_encode(const struct scheduler *scheduler, struct buffer *out)
{
    struct assets whole = {0}, idle = {0};
    for (size_t group = 0; group < scheduler->governance->groups.count; group++) {
        const struct accounts *accounts = &scheduler->boards[group].accounts;
        assets_add(&whole, &accounts->nominal, 1);
        ASSET_EACH (asset) {
            int64_t left =
                accounts->capacity.of[asset] - accounts->all->used[BOOK_PLANNED].of[asset];
            idle.of[asset] += left > 0 ? left : 0;
        }
    }
    int64_t waiting = 0;
    ARRAY_EACH (line, &scheduler->lines.all)
        waiting += (*line)->key.is_growth ? 0 : (*line)->members;
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_double(msgpack_field(map, "cluster_nodes"), (double)scheduler->up_count);
    msgpack_put_double(msgpack_field(map, "cluster_waiting"), (double)waiting);
    ASSET_EACH (asset) {
        msgpack_put_double(msgpack_field(map, amounts[asset].whole),
                           (double)whole.of[asset] / amounts[asset].unit);
        msgpack_put_double(msgpack_field(map, amounts[asset].free),
                           (double)idle.of[asset] / amounts[asset].unit);
    }
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        put_list(&scheduler->fleet, i, map);
}

struct msgpack_open synopsis_answer(const struct scheduler *scheduler, const char *name,
                                    struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "name"), name);
    synopsis_encode(scheduler, msgpack_field(map, "summary"));
    return map;
}

static void describe(struct slice summary, const char *name, struct ontology *ontology,
                     struct entity cluster)
{
    struct slice told = msgpack_get(summary, name);
    char *text =
        told.size <= (size_t)2 * SYNOPSIS_MOST_TEXT_BYTES && text_is_utf8(msgpack_bytes(told))
            ? msgpack_copy_text(told)
            : NULL;
    ontology_describe(ontology, cluster, schema_builtin(ontology_schema(ontology), name),
                      text ? value_string(text) : value_number(msgpack_number(told, NAN)));
    free(text);
}

void synopsis_describe(struct slice summary, struct ontology *ontology, struct entity cluster)
{
    describe(summary, "cluster_nodes", ontology, cluster);
    describe(summary, "cluster_waiting", ontology, cluster);
    ASSET_EACH (asset) {
        describe(summary, amounts[asset].whole, ontology, cluster);
        describe(summary, amounts[asset].free, ontology, cluster);
    }
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        describe(summary, lists[i].name, ontology, cluster);
}
