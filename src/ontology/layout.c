#include "ontology/layout.h"

#include "base/memory.h"
#include "base/units.h"

static const char *const words[] = {
    [PATH_UNKNOWN] = "?", [PATH_SYS] = "SYS",   [PATH_NODE] = "NODE",
    [PATH_PHB] = "PHB",   [PATH_PXB] = "PXB",   [PATH_PIX] = "PIX",
    [PATH_XGMI] = "XGMI", [PATH_NVLINK] = "NV", [PATH_SELF] = "X",
};

bool layout_parse_path(struct slice word, struct layout_path *path)
{
    size_t letters = 0;
    while (letters < word.size && (word.data[letters] < '0' || word.data[letters] > '9'))
        letters++;
    size_t kind = 0;
    while (kind < COUNT_OF(words) &&
           !slice_is_any_case((struct slice){word.data, letters}, words[kind]))
        kind++;
    int64_t links = 0;
    bool is_counted = kind == PATH_XGMI || kind == PATH_NVLINK;
    if (is_counted ? !units_parse_integer(slice_skip(word, letters), 1, UINT8_MAX, &links,
                                          &(struct error){0})
                   : kind == COUNT_OF(words) || letters < word.size)
        return false;
    *path = (struct layout_path){(uint8_t)kind, (uint8_t)links};
    return true;
}

void layout_append_path(struct buffer *list, struct layout_path path)
{
    buffer_printf(list, "%s%s", list->size ? " " : "", words[path.kind]);
    if (path.kind == PATH_XGMI || path.kind == PATH_NVLINK)
        buffer_printf(list, "%u", path.links);
}

void layout_offer_adapter(struct layout_nearest *nearest, struct slice name, enum path_kind kind)
{
    if (kind == PATH_UNKNOWN || kind < nearest->kind)
        return;
    if (kind > nearest->kind)
        nearest->names.size = 0;
    nearest->kind = (uint8_t)kind;
    buffer_printf(&nearest->names, "%s%.*s", nearest->names.size ? "," : "", SLICE_ARGS(name));
}

void layout_encode_cpus(struct msgpack_open map, const struct layout_cpu *cpus, size_t count)
{
    struct msgpack_open list = msgpack_begin_array(msgpack_field(map, "cpus"));
    for (size_t i = 0; i < count; i++) {
        msgpack_put_int(msgpack_item(list), cpus[i].index);
        msgpack_put_int(msgpack_item(list), cpus[i].numa_node);
    }
    list = msgpack_begin_array(msgpack_field(map, "cpu_places"));
    for (size_t i = 0; i < count; i++) {
        msgpack_put_int(msgpack_item(list), cpus[i].core);
        msgpack_put_int(msgpack_item(list), cpus[i].l3);
        msgpack_put_int(msgpack_item(list), cpus[i].package);
    }
}

static bool take_number(struct slice *rest, int64_t most, uint32_t *number)
{
    int64_t wide;
    if (!msgpack_take_int(rest, most, &wide))
        return false;
    *number = (uint32_t)wide;
    return true;
}

layout_cpu_array layout_decode_cpus(struct slice map, int64_t most)
{
    layout_cpu_array cpus = {0};
    struct slice rest = msgpack_items(msgpack_get(map, "cpus"));
    struct slice places = msgpack_items(msgpack_get(map, "cpu_places"));
    bool has_places = places.size > 0;
    for (struct layout_cpu cpu;
         take_number(&rest, most, &cpu.index) && take_number(&rest, most, &cpu.numa_node);) {
        cpu.core = cpu.index;
        cpu.l3 = cpu.package = cpu.numa_node;
        if (has_places &&
            !(take_number(&places, most, &cpu.core) && take_number(&places, most, &cpu.l3) &&
              take_number(&places, most, &cpu.package)))
            break;
        ARRAY_PUSH(&cpus, cpu);
    }
    return cpus;
}
