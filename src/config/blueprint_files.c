#include "config/blueprint_files.h"

#include <assert.h>

#include "base/text.h"
#include "wire/charset.h"

enum {
    MOST_FILE_BYTES = 16 << 20
};

void blueprint_shelf_free(struct blueprint_shelf *shelf)
{
    for (size_t kind = 0; kind < BLUEPRINT_KIND_COUNT; kind++)
        map_free(&shelf->by_path[kind]);
}

void blueprint_set(struct reader *reader, blueprint_values *values, const char *name,
                   struct value value)
{
    if (value.type == VALUE_STRING)
        value.string = reader_keep(reader, value.string);
    ARRAY_PUSH(values,
               (struct blueprint_value){schema_builtin(reader->config->schema, name), value});
}

static struct value decode_value(struct reader *reader, struct slice item)
{
    struct slice text = msgpack_bytes(item);
    if (msgpack_is(item, MSGPACK_BOOL))
        return value_boolean(msgpack_bool(item, false));
    return text.size && text_is_utf8(text) ? value_string(arena_copy(&reader->config->arena, text))
                                           : value_number(msgpack_number(item, NAN));
}

static blueprint_values decode_values(struct reader *reader, struct slice map)
{
    const struct schema *schema = reader->config->schema;
    blueprint_values values = {0};
    for (struct slice rest = msgpack_items(map), name, item;
         msgpack_take(&rest, &name) && msgpack_take(&rest, &item);) {
        resource_id id = schema_find(schema, msgpack_bytes(name));
        struct value value = decode_value(reader, item);
        if (id != RESOURCE_NONE && value.type == schema_resource(schema, id)->type)
            ARRAY_PUSH(&values, (struct blueprint_value){id, value});
    }
    return values;
}

static bool has_each_thread_once(const layout_cpu_array *cpus)
{
    bool *seen = memory_zeroed(BLUEPRINT_MAX_NUMBER + 1, sizeof(*seen));
    bool ok = true;
    ARRAY_EACH (cpu, cpus) {
        ok &= !seen[cpu->index];
        seen[cpu->index] = true;
    }
    free(seen);
    return ok;
}

static bool decode_machine(struct reader *reader, struct slice record, struct blueprint *blueprint)
{
    struct slice host = msgpack_get(record, "host");
    struct slice gpus = msgpack_get(record, "gpus");
    blueprint->cpus = layout_decode_cpus(record, BLUEPRINT_MAX_NUMBER);
    if (!blueprint->cpus.count || !has_each_thread_once(&blueprint->cpus) ||
        (double)blueprint->cpus.count != msgpack_number(msgpack_get(host, "ncpus"), 0))
        return error_invalid(
            reader->error,
            "it must have processors, each with a number of its own, and they and "
            "their NUMA nodes must be numbered up to %d; write it again with lstopo",
            BLUEPRINT_MAX_NUMBER);
    if (msgpack_count(gpus) > BLUEPRINT_MAX_GPUS)
        return error_invalid(reader->error, "it passes the limit of %d GPUs in a file",
                             BLUEPRINT_MAX_GPUS);
    ARRAY_EACH (cpu, &blueprint->cpus)
        blueprint_add_node(blueprint, cpu->numa_node);
    blueprint->threads_per_core =
        (uint32_t)msgpack_number(msgpack_get(host, "threads_per_core"), 1);
    blueprint->host = decode_values(reader, host);
    for (struct slice rest = msgpack_items(gpus), gpu; msgpack_take(&rest, &gpu);)
        ARRAY_PUSH(&blueprint->gpus, decode_values(reader, gpu));
    return true;
}

static bool read_machine(struct reader *reader, const struct yaml_node *node, struct slice text,
                         struct blueprint *blueprint)
{
    assert(reader->files->describe_machine);
    struct buffer record = {0};
    bool ok = reader->files->describe_machine(text, &record, reader->error) &&
              decode_machine(reader, buffer_slice(&record), blueprint);
    buffer_free(&record);
    if (ok)
        return true;
    error_fill_prefix(reader->error, "%s", blueprint->path);
    return reader_blame(reader, node);
}

static bool read_file(struct reader *reader, enum blueprint_kind kind, const struct yaml_node *node,
                      struct blueprint *blueprint)
{
    struct buffer bytes = {0};
    struct buffer decoded = {0};
    bool ok = reader->files->read(blueprint->path, MOST_FILE_BYTES, &bytes, reader->error) ||
              reader_blame(reader, node);
    struct slice text = charset_decode(buffer_slice(&bytes), &decoded);
    struct reader inner = *reader;
    inner.key = NULL;
    inner.path = blueprint->path;
    ok = ok && (kind == BLUEPRINT_MACHINE ? read_machine(reader, node, text, blueprint)
                                          : gpu_table_read(&inner, text, blueprint));
    buffer_free(&decoded);
    buffer_free(&bytes);
    return ok;
}

const struct blueprint *blueprint_read(struct blueprint_shelf *shelf, enum blueprint_kind kind,
                                       const struct yaml_node *node)
{
    struct reader reader = *shelf->reader;
    reader.key = kind == BLUEPRINT_MACHINE ? "topology" : "gpu_topology";
    const char *path = reader_path(&reader, node);
    struct blueprint *blueprint = path ? map_get(&shelf->by_path[kind], slice_of(path)) : NULL;
    if (!path || blueprint)
        return blueprint;
    blueprint = MEMORY_NEW(struct blueprint);
    blueprint->path = path;
    ARRAY_PUSH(&reader.config->blueprints, blueprint);
    map_put(&shelf->by_path[kind], slice_of(path), blueprint);
    return read_file(&reader, kind, node, blueprint) ? blueprint : NULL;
}
