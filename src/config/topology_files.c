/* Racks, blocks and zones from Slurm's topology.conf, as its manual page describes it.
 *
 * A host's switch is its rack, that one's parent its block, and the next its zone. Where a host or
 * switch hangs from several, as in a fat tree, the first counts. A BlockName is its hosts' block,
 * whatever the tree says. All the files are read before any of this, so their order is free. */
#include "base/map.h"
#include "base/suggest.h"
#include "base/text.h"
#include "config/host_range.h"
#include "config/sections.h"
#include "config/slurm_file.h"

#define SECTION "topology_files"

enum key {
    KEY_SWITCH_NAME,
    KEY_BLOCK_NAME,
    KEY_BLOCK_SIZES,
    KEY_NODES,
    KEY_SWITCHES,
    KEY_LINK_SPEED,
    KEY_COUNT,
};

/* Each key, with the one that its line may start with. Slurm itself makes no use of LinkSpeed. */
static const struct {
    const char *name;
    unsigned lines;
} keys[KEY_COUNT] = {
    {"SwitchName", 1 << KEY_SWITCH_NAME}, {"BlockName", 1 << KEY_BLOCK_NAME},
    {"BlockSizes", 1 << KEY_BLOCK_SIZES}, {"Nodes", 1 << KEY_SWITCH_NAME | 1 << KEY_BLOCK_NAME},
    {"Switches", 1 << KEY_SWITCH_NAME},   {"LinkSpeed", 1 << KEY_SWITCH_NAME},
};

/* A switch or a block. */
struct domain {
    const char *name, *path;
    bool is_block, holds_hosts;
    struct slice children;
    struct yaml_node place; /* of its children, or else its name */
    struct domain *parent;
    const struct domain *climbed_from; /* by the search for circles */
};

struct network {
    struct reader reader; /* of the file that is being blamed */
    bool adds_hosts;
    struct arena arena;
    ARRAY(struct domain *) domains;
    struct map switches, blocks;
    uint64_t mentions;
    struct domain *current;
    struct map switch_of, block_of; /* by the name of a host of the configuration */
    resource_id levels[3];
};

static bool find_key(struct reader *reader, const struct slurm_pair *pair, enum key *key)
{
    struct suggestion suggestion = {pair->key};
    for (*key = 0; *key < KEY_COUNT; ++*key) {
        if (slice_is_any_case(pair->key, keys[*key].name))
            return true;
        suggest_offer(&suggestion, keys[*key].name);
    }
    if (slice_is_any_case(pair->key, "RingName"))
        return reader_fail(reader, &pair->place,
                           "rings are not supported; to keep jobs within them, write BlockName");
    reader_fail(reader, &pair->place, "unknown key '%s'", TEXT_SHOWN(pair->key));
    if (!suggest_append(&suggestion, reader->error))
        error_append(reader->error, "; a line starts with SwitchName, BlockName or BlockSizes");
    return false;
}

static bool take_children(struct network *network, struct reader *reader, struct domain *domain,
                          const struct slurm_pair *pair)
{
    uint64_t count;
    if (!host_range_count(pair->value, &count, reader->error))
        return reader_blame(reader, &pair->place);
    network->mentions += count;
    if (network->mentions > CONFIG_MAX_MENTIONS)
        return reader_fail(reader, &pair->place, "this passes the limit of 16 million names");
    domain->children = (struct slice){arena_copy(&network->arena, pair->value), pair->value.size};
    domain->place = pair->place;
    return true;
}

static bool add_domain(struct network *network, struct reader *reader,
                       const struct slurm_pair *name,
                       const struct slurm_pair *const given[KEY_COUNT])
{
    if (!reader_check_name(name->value, "._-:/+@", reader->error))
        return reader_blame(reader, &name->place);
    struct domain *domain = ARENA_NEW(&network->arena, struct domain);
    *domain = (struct domain){arena_copy(&network->arena, name->value), reader->path,
                              given[KEY_BLOCK_NAME], given[KEY_NODES], .place = name->place};
    const struct domain *earlier = map_put(domain->is_block ? &network->blocks : &network->switches,
                                           slice_of(domain->name), domain);
    if (earlier)
        return reader_fail(reader, &name->place, "%s is also at %s:%u; join them, or rename one",
                           domain->name, earlier->path, earlier->place.line);
    ARRAY_PUSH(&network->domains, domain);
    if (given[KEY_NODES] && given[KEY_SWITCHES])
        return reader_fail(reader, &name->place,
                           "%s has both Nodes and Switches; give the nodes a switch of their own",
                           domain->name);
    const struct slurm_pair *children = given[domain->holds_hosts ? KEY_NODES : KEY_SWITCHES];
    return !children || take_children(network, reader, domain, children);
}

static bool take_line(void *network, struct reader *reader, const struct slurm_pair *pairs,
                      size_t count)
{
    const struct slurm_pair *given[KEY_COUNT] = {0};
    enum key first = KEY_COUNT;
    for (const struct slurm_pair *pair = pairs; pair < pairs + count; pair++) {
        enum key key;
        if (!find_key(reader, pair, &key))
            return false;
        first = pair == pairs ? key : first;
        if (first > KEY_BLOCK_SIZES)
            return reader_fail(reader, &pair->place,
                               "%s must follow a SwitchName or BlockName; to continue the line "
                               "above, end it with \\",
                               keys[key].name);
        if (given[key] || !(keys[key].lines & 1U << first))
            return reader_fail(reader, &pair->place, "%s cannot be on this line of %s%s; remove it",
                               keys[key].name, keys[first].name, given[key] ? " twice" : "");
        given[key] = pair->value.size || key == first ? pair : NULL;
    }
    return first == KEY_BLOCK_SIZES || add_domain(network, reader, pairs, given);
}

static bool read_file(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct slurm_listener *listener = target;
    const struct network *network = listener->context;
    size_t before = network->domains.count;
    return slurm_file_read(reader, node, listener) &&
           (network->domains.count > before ||
            reader_fail(reader, node,
                        "%s has no SwitchName or BlockName; name a file such as topology.conf",
                        node->text));
}

static bool take_switch(void *context, struct slice name)
{
    struct network *network = context;
    struct domain *child = map_get(&network->switches, name);
    if (child) {
        child->parent = child->parent ? child->parent : network->current;
        return true;
    }
    return reader_fail(&network->reader, &network->current->place,
                       "there is no switch '%s'; add a line with its SwitchName", TEXT_SHOWN(name));
}

static void pin(struct network *network, struct entity host, const struct domain *domain)
{
    struct ontology *ontology = network->reader.config->ontology;
    size_t end = domain->is_block ? 2 : COUNT_OF(network->levels);
    for (size_t level = domain->is_block; domain && level < end; level++, domain = domain->parent)
        ontology_pin(ontology, host, network->levels[level], value_string(domain->name));
}

static bool take_host(void *context, struct slice name)
{
    struct network *network = context;
    struct reader *reader = &network->reader;
    struct ontology *ontology = reader->config->ontology;
    struct domain *domain = network->current;
    struct entity host;
    if (!reader_check_name(name, "._-", reader->error))
        return reader_blame(reader, &domain->place);
    if (network->adds_hosts)
        host = ontology_add_host(ontology, name);
    else if (!ontology_find(ontology, ENTITY_HOST, name, &host))
        return true;
    if (host.row >= CONFIG_MAX_HOSTS)
        return reader_fail(reader, &domain->place, "this passes the limit of a million hosts");
    struct map *homes = domain->is_block ? &network->block_of : &network->switch_of;
    const struct domain *home = map_get(homes, name);
    if (home && home != domain && domain->is_block)
        return reader_fail(reader, &domain->place, "%s is also in %s; keep it in one block",
                           TEXT_SHOWN(name), home->name);
    if (!home) {
        map_put(homes, slice_of(ontology_name(ontology, host)), domain);
        pin(network, host, domain);
    }
    return true;
}

static bool expand_all(struct network *network, bool of_blocks, bool of_hosts)
{
    ARRAY_EACH (each, &network->domains) {
        struct domain *domain = network->current = *each;
        network->reader.path = domain->path;
        if (domain->children.size && domain->is_block == of_blocks &&
            domain->holds_hosts == of_hosts &&
            !host_range_expand(domain->children, of_hosts ? take_host : take_switch, network))
            return false;
    }
    return true;
}

/* Each switch is climbed through once, and a climb that meets itself has gone round. */
static bool check_circles(struct network *network)
{
    ARRAY_EACH (start, &network->domains) {
        struct domain *domain = *start;
        while (!domain->climbed_from && domain->parent) {
            domain->climbed_from = *start;
            domain = domain->parent;
        }
        if (domain->climbed_from == *start) {
            network->reader.path = domain->path;
            return reader_fail(&network->reader, &domain->place,
                               "%s is among its own descendants; list only the switches below it",
                               domain->name);
        }
    }
    return true;
}

bool topology_files_apply(struct reader *reader, bool adds_hosts)
{
    const struct yaml_pair *section = yaml_find(reader->root, SECTION);
    if (!section)
        return true;
    const struct schema *schema = reader->config->schema;
    struct reader outer = *reader;
    outer.key = SECTION;
    struct network network = {*reader, adds_hosts,
                              .levels = {schema_builtin(schema, "rack"),
                                         schema_builtin(schema, "block"),
                                         schema_builtin(schema, "zone")}};
    network.reader.key = NULL;
    bool ok = reader_items(&outer, section->value, read_file,
                           &(struct slurm_listener){take_line, &network}) &&
              expand_all(&network, false, false) && check_circles(&network) &&
              expand_all(&network, false, true) && expand_all(&network, true, true);
    if (ok && network.domains.count && !network.switch_of.count && !network.block_of.count)
        reader_warn(&outer, section->value,
                    SECTION " names none of the hosts; spell them as `hosts` does");
    map_free(&network.switches);
    map_free(&network.blocks);
    map_free(&network.switch_of);
    map_free(&network.block_of);
    ARRAY_FREE(&network.domains);
    arena_free(&network.arena);
    return ok;
}

bool topology_files_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    (void)node;
    (void)target;
    const struct yaml_pair *hosts = yaml_find(reader->root, "hosts");
    return (hosts && hosts->value->kind != YAML_EMPTY) || topology_files_apply(reader, true);
}
