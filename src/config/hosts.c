/* The `hosts` section.
 *
 * A host may be named by several entries. They merge, and where they differ the entry that names
 * fewer hosts wins, then the later one. So the entries are read first, which adds their hosts in
 * the file's order; then they are sorted, and applied from the widest to the narrowest: hardware,
 * which makes the devices, then the places in `topology_files`, and last values.
 *
 * A short file can stand for a great deal, so each step is counted before it is taken. */
#include "base/text.h"
#include "config/blueprint_files.h"
#include "config/hardware.h"
#include "config/host_range.h"
#include "config/sections.h"

enum {
    MOST_VALUES = 64000000
};

struct entry {
    const struct yaml_node *key;
    size_t number; /* in the file */
    struct hardware hardware;
    const struct yaml_node *topology, *gpu_topology;
    struct settings values;
    ARRAY(uint32_t) rows;
};

struct fleet {
    struct reader *reader;
    struct ontology *ontology;
    ARRAY(struct entry) entries;
    struct blueprint_shelf shelf;
    uint64_t mentions;
    bool states_hardware;
};

static const struct field fields[] = {
    {"values", values_read, offsetof(struct entry, values)},
    {"cpus", hardware_read_count, offsetof(struct entry, hardware.cpus)},
    {"mem", hardware_read_size, offsetof(struct entry, hardware.mem_bytes)},
    {"gpus", hardware_read_gpus, offsetof(struct entry, hardware.gpus)},
    {"gpu_model", reader_text, offsetof(struct entry, hardware.gpu_model)},
    {"gpu_mem", hardware_read_size, offsetof(struct entry, hardware.gpu_mem_bytes)},
    {"numa_nodes", hardware_read_count, offsetof(struct entry, hardware.numa_nodes)},
    {"topology", reader_node, offsetof(struct entry, topology)},
    {"gpu_topology", reader_node, offsetof(struct entry, gpu_topology)},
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
    return row < CONFIG_MAX_HOSTS ||
           reader_fail(fleet->reader, entry->key,
                       "'%s' passes the limit of a million hosts in a file",
                       TEXT_SHOWN(yaml_slice(entry->key)));
}

static bool read_files(struct fleet *fleet, struct entry *entry)
{
    struct hardware *hardware = &entry->hardware;
    return (!entry->topology || (hardware->machine = blueprint_read(
                                     &fleet->shelf, BLUEPRINT_MACHINE, entry->topology))) &&
           (!entry->gpu_topology || (hardware->table = blueprint_read(
                                         &fleet->shelf, BLUEPRINT_TABLE, entry->gpu_topology)));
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
    if (count > CONFIG_MAX_HOSTS || fleet->mentions > CONFIG_MAX_MENTIONS) {
        return reader_fail(
            reader, pair->key, "'%s' passes the limit of %s in a file", TEXT_SHOWN(pattern),
            count > CONFIG_MAX_HOSTS ? "a million hosts" : "16 million mentions of hosts");
    }
    ARRAY_PUSH(&fleet->entries, (struct entry){pair->key, fleet->entries.count});
    struct entry *entry = &fleet->entries.items[fleet->entries.count - 1];
    return check_keys(reader, pair->value) && reader_fields(reader, pair->value, fields, entry) &&
           read_files(fleet, entry) && host_range_expand(pattern, take_name, fleet);
}

static int compare_entries(const void *first, const void *second)
{
    const struct entry *a = first;
    const struct entry *b = second;
    if (a->rows.count != b->rows.count)
        return a->rows.count > b->rows.count ? -1 : 1;
    return a->number < b->number ? -1 : a->number > b->number;
}

static bool apply_hardware(struct fleet *fleet)
{
    uint32_t count = ontology_count(fleet->ontology, ENTITY_HOST);
    struct hardware *hosts = memory_zeroed(count, sizeof(*hosts));
    ARRAY_EACH (entry, &fleet->entries) {
        if (!hardware_is_stated(&entry->hardware))
            continue;
        fleet->states_hardware = true;
        entry->hardware.key = entry->key;
        ARRAY_EACH (row, &entry->rows)
            hardware_merge(&hosts[*row], &entry->hardware);
    }
    bool ok = !fleet->states_hardware || hardware_apply(fleet->reader, hosts, count);
    free(hosts);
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
    struct fleet fleet = {reader, reader->config->ontology, .shelf.reader = reader};
    bool ok = reader_pairs(reader, node, read_entry, &fleet);
    if (ok && fleet.entries.count)
        qsort(fleet.entries.items, fleet.entries.count, sizeof(struct entry), compare_entries);
    ok = ok && apply_hardware(&fleet) && topology_files_apply(reader, !fleet.states_hardware) &&
         apply_values(&fleet, true) && apply_values(&fleet, false);
    blueprint_shelf_free(&fleet.shelf);
    ARRAY_EACH (entry, &fleet.entries) {
        ARRAY_FREE(&entry->values.list);
        ARRAY_FREE(&entry->rows);
    }
    ARRAY_FREE(&fleet.entries);
    return ok;
}
