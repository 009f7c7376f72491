/* The `hosts` section.
 *
 * A host may be named by several entries. They merge, and where they differ the entry that names
 * fewer hosts wins, then the later one. So the entries are read first, which adds their hosts in
 * the file's order; then they are sorted, and applied from the widest to the narrowest: hardware,
 * which makes the devices, and last values.
 *
 * A short file can stand for a great deal, so each step is counted before it is taken. */
#include <stdio.h>

#include "base/text.h"
#include "base/units.h"
#include "config/host_range.h"
#include "config/sections.h"

enum {
    MOST_HOSTS = 1000000,
    MOST_MENTIONS = 16000000, /* of hosts, by all entries together */
    MOST_GPUS = 16000000,
    MOST_VALUES = 64000000,
    UNSTATED = -1,
};

struct hardware {
    int64_t cpus, mem_bytes, gpus, gpu_mem_bytes, numa_nodes;
    const char *gpu_model;
};

static const struct hardware no_hardware = {UNSTATED, UNSTATED, UNSTATED, UNSTATED, UNSTATED};

struct entry {
    const struct yaml_node *key;
    size_t number; /* in the file */
    struct hardware hardware;
    struct settings values;
    ARRAY(uint32_t) rows;
};

/* What the entries say of one host, and the last of them that spoke of its hardware. */
struct machine {
    struct hardware hardware;
    const struct yaml_node *key;
};

struct fleet {
    struct reader *reader;
    struct ontology *ontology;
    ARRAY(struct entry) entries;
    uint64_t mentions, gpus;
    struct {
        resource_id ncpus, maxmem, mem, numa_nodes;
        resource_id device_type, device_numa_node, gpu_model, gpu_mem_total, gpu_mem_free;
    } ids;
};

static bool read_count(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_integer(reader, node, 1, 1000000, target);
}

static bool read_gpus(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_integer(reader, node, 0, CONFIG_MAX_HOST_DEVICES, target);
}

static bool refuse_topology(struct reader *reader, const struct yaml_node *node, void *unused)
{
    (void)unused;
    return reader_fail(reader, node,
                       "this version does not support topology files; state cpus, mem, gpus and "
                       "numa_nodes");
}

static const struct field fields[] = {
    {"values", values_read, offsetof(struct entry, values)},
    {"cpus", read_count, offsetof(struct entry, hardware.cpus)},
    {"mem", reader_size, offsetof(struct entry, hardware.mem_bytes)},
    {"gpus", read_gpus, offsetof(struct entry, hardware.gpus)},
    {"gpu_model", reader_text, offsetof(struct entry, hardware.gpu_model)},
    {"gpu_mem", reader_size, offsetof(struct entry, hardware.gpu_mem_bytes)},
    {"numa_nodes", read_count, offsetof(struct entry, hardware.numa_nodes)},
    {"topology", refuse_topology},
    {"gpu_topology", refuse_topology},
    {NULL},
};

static bool check_keys(struct reader *reader, const struct yaml_node *node)
{
    YAML_EACH (pair, node) {
        const struct field *field = fields;
        while (field->name && strcmp(field->name, pair->key->text) != 0)
            field++;
        if (!field->name &&
            schema_find(reader->config->schema, yaml_slice(pair->key)) != RESOURCE_NONE) {
            return reader_fail(reader, pair->key, "unknown key '%s'; put it under 'values'",
                               pair->key->text);
        }
        if (field->name && field->read != values_read && reader->use == CONFIG_LIVE) {
            return reader_fail(reader, pair->key,
                               "'%s' is for scenarios, since a live host's hardware is sensed; "
                               "remove it, or use this file with --cluster",
                               field->name);
        }
    }
    return true;
}

static bool take_name(void *context, struct slice name)
{
    struct fleet *fleet = context;
    struct entry *entry = &fleet->entries.items[fleet->entries.count - 1];
    if (!reader_check_name(name, "._-", fleet->reader->error))
        return reader_blame(fleet->reader, entry->key);
    uint32_t row = ontology_add_host(fleet->ontology, name).row;
    ARRAY_PUSH(&entry->rows, row);
    return row < MOST_HOSTS || reader_fail(fleet->reader, entry->key,
                                           "'%s' passes the limit of a million hosts in a file",
                                           TEXT_SHOWN(yaml_slice(entry->key)));
}

static bool read_entry(struct reader *reader, const struct yaml_pair *pair, void *target)
{
    struct fleet *fleet = target;
    struct slice pattern = yaml_slice(pair->key);
    uint64_t count;
    if (!host_range_count(pattern, &count, reader->error)) {
        error_fill_prefix(reader->error, "%s", TEXT_SHOWN(pattern));
        return reader_blame(reader, pair->key);
    }
    fleet->mentions += count;
    if (count > MOST_HOSTS || fleet->mentions > MOST_MENTIONS) {
        return reader_fail(reader, pair->key, "'%s' passes the limit of %s in a file",
                           TEXT_SHOWN(pattern),
                           count > MOST_HOSTS ? "a million hosts" : "16 million mentions of hosts");
    }
    ARRAY_PUSH(&fleet->entries, (struct entry){pair->key, fleet->entries.count, no_hardware});
    return check_keys(reader, pair->value) &&
           reader_fields(reader, pair->value, fields,
                         &fleet->entries.items[fleet->entries.count - 1]) &&
           host_range_expand(pattern, take_name, fleet);
}

static int compare_entries(const void *first, const void *second)
{
    const struct entry *a = first;
    const struct entry *b = second;
    if (a->rows.count != b->rows.count)
        return a->rows.count > b->rows.count ? -1 : 1;
    return a->number < b->number ? -1 : a->number > b->number;
}

static void merge_hardware(struct machine *machine, const struct entry *entry)
{
    struct hardware *into = &machine->hardware;
    const struct hardware *from = &entry->hardware;
    if (memcmp(from, &no_hardware, sizeof(*from)) == 0)
        return;
    if (!machine->key)
        *into = no_hardware;
    machine->key = entry->key;
    into->cpus = from->cpus == UNSTATED ? into->cpus : from->cpus;
    into->mem_bytes = from->mem_bytes == UNSTATED ? into->mem_bytes : from->mem_bytes;
    into->gpus = from->gpus == UNSTATED ? into->gpus : from->gpus;
    into->gpu_mem_bytes =
        from->gpu_mem_bytes == UNSTATED ? into->gpu_mem_bytes : from->gpu_mem_bytes;
    into->numa_nodes = from->numa_nodes == UNSTATED ? into->numa_nodes : from->numa_nodes;
    into->gpu_model = from->gpu_model ? from->gpu_model : into->gpu_model;
}

static bool check_machine(struct fleet *fleet, const struct machine *machine, struct entity host)
{
    const struct hardware *hardware = &machine->hardware;
    const char *name = ontology_name(fleet->ontology, host);
    if (hardware->gpus == UNSTATED && (hardware->gpu_model || hardware->gpu_mem_bytes != UNSTATED))
        return reader_fail(fleet->reader, machine->key,
                           "%s describes GPUs but has none; add 'gpus'", name);
    if (hardware->cpus != UNSTATED && hardware->numa_nodes > hardware->cpus)
        return reader_fail(fleet->reader, machine->key,
                           "%s has more numa_nodes than cpus; lower them", name);
    fleet->gpus += hardware->gpus > 0 ? (uint64_t)hardware->gpus : 0;
    return fleet->gpus <= MOST_GPUS ||
           reader_fail(fleet->reader, machine->key,
                       "%s passes the limit of 16 million GPUs in a file", name);
}

static void pin_amount(struct fleet *fleet, struct entity entity, resource_id id, int64_t amount,
                       int64_t unit)
{
    if (amount != UNSTATED)
        ontology_pin(fleet->ontology, entity, id, value_number((double)amount / (double)unit));
}

/* A scenario's hosts start idle, so all their memory is available. */
static void pin_machine(struct fleet *fleet, const struct hardware *hardware, struct entity host)
{
    pin_amount(fleet, host, fleet->ids.ncpus, hardware->cpus, 1);
    pin_amount(fleet, host, fleet->ids.maxmem, hardware->mem_bytes, UNITS_MIB);
    pin_amount(fleet, host, fleet->ids.mem, hardware->mem_bytes, UNITS_MIB);
    pin_amount(fleet, host, fleet->ids.numa_nodes, hardware->numa_nodes, 1);
    for (int index = 0; index < hardware->gpus; index++) {
        char part[16];
        snprintf(part, sizeof(part), "gpu%d", index);
        struct entity gpu = ontology_add_device(fleet->ontology, host, slice_of(part));
        /* Any pinned value makes a device present, and this one is always known. */
        ontology_pin(fleet->ontology, gpu, fleet->ids.device_type, value_string("gpu"));
        ontology_pin(fleet->ontology, gpu, fleet->ids.gpu_model, value_string(hardware->gpu_model));
        pin_amount(fleet, gpu, fleet->ids.gpu_mem_total, hardware->gpu_mem_bytes, UNITS_MIB);
        pin_amount(fleet, gpu, fleet->ids.gpu_mem_free, hardware->gpu_mem_bytes, UNITS_MIB);
        if (hardware->numa_nodes != UNSTATED)
            pin_amount(fleet, gpu, fleet->ids.device_numa_node,
                       index * hardware->numa_nodes / hardware->gpus, 1);
    }
}

static bool apply_hardware(struct fleet *fleet)
{
    uint32_t count = ontology_count(fleet->ontology, ENTITY_HOST);
    struct machine *machines = memory_zeroed(count, sizeof(*machines));
    ARRAY_EACH (entry, &fleet->entries) {
        ARRAY_EACH (row, &entry->rows)
            merge_hardware(&machines[*row], entry);
    }
    bool ok = true;
    for (uint32_t row = 0; ok && row < count; row++)
        ok = !machines[row].key ||
             check_machine(fleet, &machines[row], (struct entity){ENTITY_HOST, row});
    for (uint32_t row = 0; ok && row < count; row++) {
        if (machines[row].key)
            pin_machine(fleet, &machines[row].hardware, (struct entity){ENTITY_HOST, row});
    }
    free(machines);
    return ok;
}

/* A value that describes devices goes to each GPU that the host states, if it states any. Returns
 * how many entities take the value, and pins it unless it only counts. */
static size_t spread_value(struct fleet *fleet, const struct entry *entry,
                           const struct setting *setting, bool only_count)
{
    bool of_devices =
        schema_resource(fleet->reader->config->schema, setting->resource)->kind == ENTITY_DEVICE;
    size_t total = 0;
    ARRAY_EACH (row, &entry->rows) {
        size_t count = 0;
        struct entity host = {ENTITY_HOST, *row};
        const uint32_t *gpus =
            of_devices ? ontology_devices_of(fleet->ontology, host, &count) : NULL;
        total += count ? count : 1;
        for (size_t i = 0; !only_count && i < (count ? count : 1); i++) {
            ontology_pin(fleet->ontology, count ? (struct entity){ENTITY_DEVICE, gpus[i]} : host,
                         setting->resource, setting->value);
        }
    }
    return total;
}

static bool apply_values(struct fleet *fleet, bool only_count)
{
    uint64_t values = 0;
    ARRAY_EACH (entry, &fleet->entries) {
        ARRAY_EACH (setting, &entry->values.list) {
            values += spread_value(fleet, entry, setting, only_count);
            if (values > MOST_VALUES) {
                return reader_fail(fleet->reader, entry->key,
                                   "'%s' passes the limit of 64 million values in a file",
                                   TEXT_SHOWN(yaml_slice(entry->key)));
            }
        }
    }
    return true;
}

bool hosts_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    (void)target;
    const struct schema *schema = reader->config->schema;
    struct fleet fleet = {reader, reader->config->ontology};
    fleet.ids.ncpus = schema_builtin(schema, "ncpus");
    fleet.ids.maxmem = schema_builtin(schema, "maxmem");
    fleet.ids.mem = schema_builtin(schema, "mem");
    fleet.ids.numa_nodes = schema_builtin(schema, "numa_nodes");
    fleet.ids.device_type = schema_builtin(schema, "device_type");
    fleet.ids.device_numa_node = schema_builtin(schema, "device_numa_node");
    fleet.ids.gpu_model = schema_builtin(schema, "gpu_model");
    fleet.ids.gpu_mem_total = schema_builtin(schema, "gpu_mem_total");
    fleet.ids.gpu_mem_free = schema_builtin(schema, "gpu_mem_free");
    bool ok = reader_pairs(reader, node, read_entry, &fleet);
    if (ok && fleet.entries.count) {
        qsort(fleet.entries.items, fleet.entries.count, sizeof(struct entry), compare_entries);
        ok = apply_hardware(&fleet) && apply_values(&fleet, true) && apply_values(&fleet, false);
    }
    ARRAY_EACH (entry, &fleet.entries) {
        ARRAY_FREE(&entry->values.list);
        ARRAY_FREE(&entry->rows);
    }
    ARRAY_FREE(&fleet.entries);
    return ok;
}
