#include "place/domains.h"

#include <stdio.h>

#include "base/text.h"

enum {
    NUMBER_BYTES = 32
};

const char *reach_name(enum reach reach)
{
    static const char *const names[] = {"host", "rack", "block", "zone", "region", "cluster"};
    return names[reach];
}

static const char *name_of(const struct fleet *fleet, const struct machine *machine,
                           resource_id resource, char room[NUMBER_BYTES])
{
    struct value value = ontology_get(fleet->ontology, machine->entity, resource);
    if (value.type == VALUE_UNKNOWN && resource == fleet->ids.reaches[REACH_BLOCK])
        value = ontology_get(fleet->ontology, machine->entity, fleet->ids.nvlink_domain);
    if (value.type == VALUE_NUMERIC)
        snprintf(room, NUMBER_BYTES, "%.17g", value.number);
    if (value.type == VALUE_BOOLEAN)
        return value.boolean ? "true" : "false";
    return value.type == VALUE_STRING ? value.string : value.type == VALUE_NUMERIC ? room : NULL;
}

static void forget(struct domains *domains)
{
    ARRAY_EACH (name, &domains->names)
        free(*name);
    ARRAY_FREE(&domains->names);
    ARRAY_FREE(&domains->of_row);
    ARRAY_FREE(&domains->machines);
    ARRAY_FREE(&domains->starts);
    free(domains->clashes);
}

static void number_hosts(const struct fleet *fleet, struct domains *domains)
{
    struct map firsts = {0};
    ARRAY_PUSH(&domains->names, NULL);
    ARRAY_EACH (machine, &fleet->machines) {
        char room[NUMBER_BYTES];
        const char *name = *machine ? name_of(fleet, *machine, domains->resource, room) : NULL;
        const struct machine *first = name ? map_get(&firsts, slice_of(name)) : NULL;
        uint32_t domain = first ? domains_of(domains, first) : 0;
        if (name && !first) {
            domain = (uint32_t)domains->names.count;
            ARRAY_PUSH(&domains->names, text_copy(name));
            map_put(&firsts, slice_of(domains->names.items[domain]), *machine);
        }
        ARRAY_PUSH(&domains->of_row, domain);
    }
    domains->count = (uint32_t)domains->names.count;
    map_free(&firsts);
}

/* A counting sort. */
static void list_hosts(const struct fleet *fleet, struct domains *domains)
{
    for (uint32_t i = 0; i < domains->count + 2; i++)
        ARRAY_PUSH(&domains->starts, 0);
    uint32_t *starts = domains->starts.items;
    ARRAY_EACH (domain, &domains->of_row)
        starts[*domain + 2]++;
    for (uint32_t i = 2; i < domains->count + 2; i++)
        starts[i] += starts[i - 1];
    ARRAY_RESERVE(&domains->machines, fleet->machines.count);
    for (size_t row = 0; row < fleet->machines.count; row++)
        domains->machines.items[starts[domains->of_row.items[row] + 1]++] =
            fleet->machines.items[row];
}

const struct domains *fleet_domains(struct fleet *fleet, resource_id resource)
{
    size_t at = 0;
    while (at < fleet->domains.count && fleet->domains.items[at]->resource != resource)
        at++;
    if (at == fleet->domains.count) {
        ARRAY_PUSH(&fleet->domains, MEMORY_NEW(struct domains));
        *fleet->domains.items[at] = (struct domains){resource, true};
        fleet_mind(fleet, resource);
    }
    struct domains *domains = fleet->domains.items[at];
    if (domains->is_stale || domains->of_row.count != fleet->machines.count) {
        forget(domains);
        number_hosts(fleet, domains);
        list_hosts(fleet, domains);
        domains->clashes = memory_zeroed(domains->count, sizeof(*domains->clashes));
        domains->is_stale = false;
    }
    return domains;
}

struct machine *const *domains_around(const struct domains *domains, const struct machine *machine,
                                      size_t *count)
{
    uint32_t domain = domains_of(domains, machine);
    *count = domain ? domains->starts.items[domain + 1] - domains->starts.items[domain] : 0;
    return domains->machines.items + domains->starts.items[domain];
}

enum reach fleet_reach(struct fleet *fleet, const struct machine *a, const struct machine *b)
{
    enum reach reach = a == b ? REACH_HOST : REACH_RACK;
    for (; a != b && reach < REACH_ANYWHERE; reach++) {
        const struct domains *domains = fleet_domains_at(fleet, reach);
        if (domains_of(domains, a) && domains_of(domains, a) == domains_of(domains, b))
            break;
    }
    return reach;
}

void domains_review(struct fleet *fleet, const struct machine *machine)
{
    ARRAY_EACH (each, &fleet->domains) {
        struct domains *domains = *each;
        char room[NUMBER_BYTES];
        domains->is_stale = domains->is_stale || machine->entity.row >= domains->of_row.count ||
                            !slice_is(slice_of(name_of(fleet, machine, domains->resource, room)),
                                      domains->names.items[domains_of(domains, machine)]);
    }
}

void domains_free(struct fleet *fleet)
{
    ARRAY_EACH (domains, &fleet->domains) {
        forget(*domains);
        free(*domains);
    }
    ARRAY_FREE(&fleet->domains);
}
