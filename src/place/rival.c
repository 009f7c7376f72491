#include "place/rival.h"

#include <inttypes.h>

#include "place/grant.h"

/* Of the work on the lot's host, the first that may not be beside the search's; or NULL. */
static const struct traits *find_rival(const struct search *search, const struct lot *lot)
{
    if (search->horizon == HORIZON_EVER)
        return NULL;
    const struct traits *rival = NULL;
    GRANT_EACH (grant, lot->machine) {
        if (traits_clash(search_traits(search), grant->traits, grant->is_dormant))
            return grant->traits;
        if (!rival && traits_contend(search_traits(search), grant->traits))
            rival = grant->traits;
    }
    return rival;
}

bool rival_is_over_disks(const struct search *search, const struct lot *lot)
{
    const struct traits *ours = search_traits(search), *rival = find_rival(search, lot);
    return traits_friction(ours, rival ? rival : ours, STRAIN_DISK_IOPS) == DEGREE_CRITICAL;
}

/* The sensitivity that forbids them to share, or NULL. */
static const char *critical_field(const struct traits *ours, const struct traits *theirs)
{
    static const char *const names[STRAIN_COUNT] = {
        [STRAIN_MEMORY_BANDWIDTH] = "memory_bandwidth",
        [STRAIN_L3_CACHE] = "l3_cache",
        [STRAIN_CPU_FREQUENCY] = "cpu_frequency",
        [STRAIN_DISK_IOPS] = "disk_iops",
    };
    for (enum strain strain = 0; strain < STRAIN_COUNT; strain++) {
        if (traits_friction(ours, theirs, strain) == DEGREE_CRITICAL)
            return names[strain];
    }
    return NULL;
}

static const char *isolation_field(const struct traits *traits)
{
    return traits->keeps_domain ? "dedicated_rack or cu[excl]"
           : traits->keeps_host ? "dedicated_host"
                                : "tenant_separation";
}

void rival_describe(const struct search *search, const struct lot *lot, enum cause cause,
                    struct buffer *out)
{
    const struct traits *ours = search_traits(search), *theirs = find_rival(search, lot);
    const char *strain = critical_field(ours, theirs ? theirs : ours);
    if (cause == CAUSE_FRICTION && strain) {
        if (theirs)
            buffer_printf(out, "runs job %" PRId64, theirs->owner);
        else
            buffer_append_text(out, "has too few places apart for its members");
        buffer_printf(out, ", and sensitivity.%s is critical", strain);
    } else if (!theirs) {
        buffer_append_text(out, ours->keeps_domain
                                    ? "stands with hosts that run other work, against its "
                                    : "stands with hosts that another job keeps, by its ");
        buffer_append_text(out, "dedicated_rack or cu[excl]");
    } else if (theirs->keeps_host || (theirs->separates_tenants && !ours->keeps_host)) {
        buffer_printf(out, "runs job %" PRId64 ", which has %s", theirs->owner,
                      isolation_field(theirs));
    } else {
        buffer_printf(out, "runs job %" PRId64 ", against this one's %s", theirs->owner,
                      isolation_field(ours));
    }
}
