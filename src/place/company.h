/* What the other work on a host means for one demand, beyond the amounts that it holds. */
#pragma once

#include "place/search.h"

struct company {
    const struct search *search; /* NULL if nothing there could matter, and the rest is not set */
    const struct machine *machine;
    int clashes;           /* work that it may not be beside */
    int partners;          /* work that it must be beside */
    int strangers;         /* work that is sensitive, but to nothing that it strains */
    int islanders;         /* its own members with GPUs, if they must all be in one island... */
    uint32_t island_first; /* ...and which that is */
    double friction;       /* with all that is on the host */
    double disk_friction;
    double watts_left; /* for this lot's GPUs together; INFINITY if there is no cap */
    double mem_left;   /* MiB of the host's that no work holds, for good or as a reserve */
    int mem_reserves;  /* grants that hold some as a reserve */
    double stock[DEMAND_MOST_RESERVES]; /* of each of its reserves */
    int holders[DEMAND_MOST_RESERVES];  /* its own members that have that already */

    /* The rest is set only if its seating is exact. Counts let work be taken out again. */
    int64_t node_mem_bytes[FLOORPLAN_MOST_NODES];
    int node_bars[FLOORPLAN_MOST_NODES];
    struct company_cpu {
        int16_t holders;
        int16_t bars; /* by friction that is critical */
        float friction;
    } cpus[FLOORPLAN_MOST_CPUS]; /* by place */
};

/* Without `with_work`, as if the host were empty. */
void company_of(struct company *company, const struct search *search, const struct lot *lot,
                bool with_work);
void company_copy(struct company *copy, const struct company *original);

/* Counts a grant on the host, or with a `sign` of -1 takes it out. */
void company_enter(struct company *company, const struct grant *grant, int sign);

/* How many members its clashes, partners and reserves allow; and what bounds that. */
int64_t company_allows(const struct company *company, struct fault *fault);

/* Whether a grant is of the work that the search must be beside. */
bool company_is_partner(const struct search *search, const struct grant *grant);

/* Whether it must be beside some work, and none of that is planned to stay on the host. */
bool company_lacks_partner(const struct search *search, const struct machine *machine);

/* Whether a grant holds anything other than amounts that the search needs. */
bool company_is_obstacle(const struct search *search, const struct grant *grant);
