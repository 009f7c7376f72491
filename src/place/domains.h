/* The hosts, divided by one of their values: into racks, for example. */
#pragma once

#include "place/fleet.h"

/* The last count of the work in one domain that a search may not be beside; see place/company.c. */
struct domain_clashes {
    uint64_t asked[4]; /* by whom and when; all zero if never */
    int count;
};

/* Domains are numbered from 1, in the order of their first hosts. 0 holds those with no value. */
struct domains {
    resource_id resource;
    bool is_stale;
    uint32_t count;
    ARRAY(uint32_t) of_row;
    ARRAY(char *) names;              /* by domain */
    ARRAY(struct machine *) machines; /* domain after domain */
    ARRAY(uint32_t) starts;           /* where each begins in those, and where the last ends */
    struct domain_clashes *clashes;   /* by domain */
};

/* How far apart hosts are: the smallest of these that holds them. */
enum reach {
    REACH_HOST,
    REACH_RACK,
    REACH_BLOCK,
    REACH_ZONE,
    REACH_REGION,
    REACH_ANYWHERE,
};

const char *reach_name(enum reach reach);

/* It is good until a host is next added or read. A host's NVLink domain stands in for a block that
 * is not stated. */
const struct domains *fleet_domains(struct fleet *fleet, resource_id resource);

/* Precondition: the reach is below REACH_ANYWHERE. */
static inline const struct domains *fleet_domains_at(struct fleet *fleet, enum reach reach)
{
    return fleet_domains(fleet, fleet->ids.reaches[reach]);
}

static inline uint32_t domains_of(const struct domains *domains, const struct machine *machine)
{
    return domains->of_row.items[machine->entity.row];
}

/* The machines of that one's domain, itself included; none if it is in none. */
struct machine *const *domains_around(const struct domains *domains, const struct machine *machine,
                                      size_t *count);

enum reach fleet_reach(struct fleet *fleet, const struct machine *a, const struct machine *b);

/* For the fleet: a machine's values may have changed. */
void domains_review(struct fleet *fleet, const struct machine *machine);
void domains_free(struct fleet *fleet);
