#include "config/hardware.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/units.h"
#include "config/sections.h"

enum {
    MOST_GPUS = 16000000,
    MOST_LINKS = 256000000, /* a million hosts with 16 GPUs */
};

struct builder {
    struct reader *reader;
    struct ontology *ontology;
    uint64_t gpus, links;
    struct {
        resource_id ncpus, maxmem, mem, numa_nodes;
        resource_id device_type, device_numa_node, gpu_model, gpu_mem_total, gpu_mem_free;
    } ids;
};

static bool read_integer(struct reader *reader, const struct yaml_node *node, int64_t least,
                         int64_t most, struct stated *stated)
{
    stated->node = node;
    return reader_integer(reader, node, least, most, &stated->amount);
}

bool hardware_read_count(struct reader *reader, const struct yaml_node *node, void *target)
{
    return read_integer(reader, node, 1, 1000000, target);
}

bool hardware_read_gpus(struct reader *reader, const struct yaml_node *node, void *target)
{
    return read_integer(reader, node, 0, CONFIG_MAX_HOST_DEVICES, target);
}

bool hardware_read_size(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct stated *stated = target;
    stated->node = node;
    return reader_size(reader, node, &stated->amount);
}

bool hardware_is_stated(const struct hardware *hardware)
{
    return hardware->cpus.node || hardware->mem_bytes.node || hardware->gpus.node ||
           hardware->gpu_mem_bytes.node || hardware->numa_nodes.node || hardware->gpu_model ||
           hardware->machine || hardware->table;
}

static size_t gpus_in(const struct blueprint *blueprint)
{
    return blueprint ? blueprint->gpus.count : 0;
}

static void merge_stated(struct stated *into, struct stated from, bool is_in_file)
{
    if (from.node || is_in_file)
        *into = from;
}

void hardware_merge(struct hardware *into, const struct hardware *from)
{
    bool describes_gpus = gpus_in(from->machine) > 0;
    merge_stated(&into->cpus, from->cpus, from->machine);
    merge_stated(&into->mem_bytes, from->mem_bytes, from->machine);
    merge_stated(&into->numa_nodes, from->numa_nodes, from->machine);
    merge_stated(&into->gpus, from->gpus, describes_gpus || from->table);
    merge_stated(&into->gpu_mem_bytes, from->gpu_mem_bytes, describes_gpus);
    into->gpu_model = from->gpu_model || describes_gpus ? from->gpu_model : into->gpu_model;
    into->machine = from->machine ? from->machine : into->machine;
    into->table = from->table ? from->table : into->table;
    into->key = from->key;
}

/* The file that says most of the processors, and the one that counts the GPUs. Either may be NULL.
 */
static const struct blueprint *cpu_file(const struct hardware *hardware)
{
    return hardware->machine ? hardware->machine : hardware->table;
}

static const struct blueprint *gpu_file(const struct hardware *hardware)
{
    return gpus_in(hardware->machine) ? hardware->machine : hardware->table;
}

static uint32_t count_gpus(const struct hardware *hardware)
{
    return (uint32_t)(gpu_file(hardware) ? gpus_in(gpu_file(hardware))
                                         : (size_t)hardware->gpus.amount);
}

/* Here and below, 0 is unknown. */
static uint32_t count_cpus(const struct hardware *hardware)
{
    const struct blueprint *file = cpu_file(hardware);
    return (uint32_t)(hardware->cpus.node || !file ? (size_t)hardware->cpus.amount
                                                   : file->cpus.count);
}

/* A file that does not list all the threads may skip nodes, as a table does those with no GPU. */
static uint32_t count_nodes(const struct hardware *hardware)
{
    const struct blueprint *file = cpu_file(hardware);
    if (hardware->numa_nodes.node || !file || !file->nodes.count)
        return (uint32_t)hardware->numa_nodes.amount;
    return file->cpus.count ? (uint32_t)file->nodes.count
                            : file->nodes.items[file->nodes.count - 1] + 1;
}

static bool check_gpus(struct reader *reader, const struct hardware *hardware, const char *name)
{
    const struct blueprint *file = gpu_file(hardware);
    if (!file) {
        return hardware->gpus.node || !(hardware->gpu_model || hardware->gpu_mem_bytes.node) ||
               reader_fail(reader, hardware->key, "%s describes GPUs but has none; add 'gpus'",
                           name);
    }
    if (hardware->gpus.node && (size_t)hardware->gpus.amount != gpus_in(file))
        return reader_fail(reader, hardware->gpus.node,
                           "%s has 'gpus: %" PRId64 "', but %s lists %zu; remove 'gpus', or name "
                           "another file",
                           name, hardware->gpus.amount, file->path, gpus_in(file));
    return !hardware->table || gpus_in(hardware->table) == gpus_in(file) ||
           reader_fail(reader, hardware->key,
                       "%s has %zu GPUs in %s, but %zu in %s; name files of one machine", name,
                       gpus_in(file), file->path, gpus_in(hardware->table), hardware->table->path);
}

static bool check_nodes(struct reader *reader, const struct hardware *hardware, const char *name)
{
    const struct blueprint *file = cpu_file(hardware);
    uint32_t count = count_nodes(hardware);
    if (count_cpus(hardware) && count > count_cpus(hardware))
        return reader_fail(reader, hardware->key, "%s has more numa_nodes than cpus; %s", name,
                           hardware->numa_nodes.node ? "lower them" : "raise its cpus");
    if (file && file->nodes.count && count != file->nodes.count) {
        uint32_t last = file->nodes.items[file->nodes.count - 1];
        if (hardware->machine || count <= last)
            return reader_fail(reader, hardware->numa_nodes.node,
                               "%s has 'numa_nodes: %u', but %s has %zu, up to node %u; remove "
                               "'numa_nodes', or name another file",
                               name, count, file->path, file->nodes.count, last);
    }
    const struct blueprint *table = hardware->table;
    if (!table || !hardware->machine || gpus_in(hardware->machine))
        return true;
    ARRAY_EACH (node, &table->nodes) {
        if (!blueprint_has_node(hardware->machine, *node))
            return reader_fail(reader, hardware->key,
                               "%s has a GPU on NUMA node %u in %s, but no such node in %s; name "
                               "files of one machine",
                               name, *node, table->path, hardware->machine->path);
    }
    return true;
}

static bool check_host(struct builder *builder, const struct hardware *hardware, struct entity host)
{
    const char *name = ontology_name(builder->ontology, host);
    uint64_t gpus = count_gpus(hardware);
    builder->gpus += gpus;
    builder->links += gpu_file(hardware) ? gpus * gpus : 0;
    if (builder->gpus > MOST_GPUS || builder->links > MOST_LINKS)
        return reader_fail(
            builder->reader, hardware->key, "%s passes the limit of %s in a file", name,
            builder->gpus > MOST_GPUS ? "16 million GPUs" : "256 million links between GPUs");
    return check_gpus(builder->reader, hardware, name) &&
           check_nodes(builder->reader, hardware, name);
}

static void pin_values(struct builder *builder, struct entity entity,
                       const blueprint_values *values, resource_id except)
{
    ARRAY_EACH (each, values) {
        if (each->resource != except)
            ontology_pin(builder->ontology, entity, each->resource, each->value);
    }
}

/* A scenario's hosts start idle, so all their memory is free. */
static void pin_memory(struct builder *builder, struct entity entity, struct stated bytes,
                       resource_id total_id, resource_id free_id)
{
    struct value mib = value_number((double)bytes.amount / (double)UNITS_MIB);
    if (bytes.node) {
        ontology_pin(builder->ontology, entity, total_id, mib);
        ontology_pin(builder->ontology, entity, free_id, mib);
    }
}

static void pin_gpu(struct builder *builder, const struct hardware *hardware, struct entity host,
                    uint32_t index)
{
    char part[16];
    snprintf(part, sizeof(part), "gpu%u", index);
    struct ontology *ontology = builder->ontology;
    struct entity gpu = ontology_add_device(ontology, host, slice_of(part));
    /* Any pinned value makes a device present, and this one is always known. */
    ontology_pin(ontology, gpu, builder->ids.device_type, value_string("gpu"));
    const struct blueprint *file = gpu_file(hardware);
    if (file)
        pin_values(builder, gpu, &file->gpus.items[index], RESOURCE_NONE);
    if (hardware->table && hardware->table != file)
        pin_values(builder, gpu, &hardware->table->gpus.items[index],
                   builder->ids.device_numa_node);
    if (hardware->gpu_model)
        ontology_pin(ontology, gpu, builder->ids.gpu_model, value_string(hardware->gpu_model));
    pin_memory(builder, gpu, hardware->gpu_mem_bytes, builder->ids.gpu_mem_total,
               builder->ids.gpu_mem_free);
    uint32_t nodes = count_nodes(hardware);
    if (nodes && !(file && file->nodes.count)) {
        uint32_t nth = (uint32_t)((uint64_t)index * nodes / count_gpus(hardware));
        ontology_pin(ontology, gpu, builder->ids.device_numa_node,
                     value_number(blueprint_node_number(hardware->machine, nth, nodes)));
    }
}

static void pin_host(struct builder *builder, const struct hardware *hardware, struct entity host)
{
    if (hardware->machine)
        pin_values(builder, host, &hardware->machine->host, RESOURCE_NONE);
    if (hardware->table)
        pin_values(builder, host, &hardware->table->host, RESOURCE_NONE);
    if (count_cpus(hardware))
        ontology_pin(builder->ontology, host, builder->ids.ncpus,
                     value_number(count_cpus(hardware)));
    if (count_nodes(hardware))
        ontology_pin(builder->ontology, host, builder->ids.numa_nodes,
                     value_number(count_nodes(hardware)));
    pin_memory(builder, host, hardware->mem_bytes, builder->ids.maxmem, builder->ids.mem);
    for (uint32_t index = 0; index < count_gpus(hardware); index++)
        pin_gpu(builder, hardware, host, index);
}

bool hardware_apply(struct reader *reader, const struct hardware *hosts, uint32_t count)
{
    const struct schema *schema = reader->config->schema;
    struct builder builder = {reader, reader->config->ontology};
    builder.ids.ncpus = schema_builtin(schema, "ncpus");
    builder.ids.maxmem = schema_builtin(schema, "maxmem");
    builder.ids.mem = schema_builtin(schema, "mem");
    builder.ids.numa_nodes = schema_builtin(schema, "numa_nodes");
    builder.ids.device_type = schema_builtin(schema, "device_type");
    builder.ids.device_numa_node = schema_builtin(schema, "device_numa_node");
    builder.ids.gpu_model = schema_builtin(schema, "gpu_model");
    builder.ids.gpu_mem_total = schema_builtin(schema, "gpu_mem_total");
    builder.ids.gpu_mem_free = schema_builtin(schema, "gpu_mem_free");
    for (uint32_t row = 0; row < count; row++) {
        if (!check_host(&builder, &hosts[row], (struct entity){ENTITY_HOST, row}))
            return false;
    }
    for (uint32_t row = 0; row < count; row++) {
        pin_host(&builder, &hosts[row], (struct entity){ENTITY_HOST, row});
        ARRAY_PUSH(&reader->config->host_blueprints, cpu_file(&hosts[row]));
    }
    return true;
}
