#include "place/traits.h"

static struct slice tenant_of(const char *consumer)
{
    struct slice path = slice_skip(slice_of(consumer), 1);
    return slice_cut(&path, '/');
}

static bool may_be_one(const struct traits *ours, const struct traits *theirs)
{
    return ours->owner ? ours->owner == theirs->owner
                       : ours->keeps_host == theirs->keeps_host &&
                             ours->keeps_domain == theirs->keeps_domain;
}

bool traits_clash(const struct traits *ours, const struct traits *theirs, bool is_dormant)
{
    if (!is_dormant && traits_friction(ours, theirs, STRAIN_DISK_IOPS) == DEGREE_CRITICAL)
        return true;
    if (may_be_one(ours, theirs))
        return false;
    return ours->keeps_host || theirs->keeps_host ||
           ((ours->separates_tenants || theirs->separates_tenants) && ours->consumer &&
            theirs->consumer &&
            !slice_equal(tenant_of(ours->consumer), tenant_of(theirs->consumer)));
}

bool traits_clash_across(const struct traits *ours, const struct traits *theirs, resource_id domain)
{
    return ((ours->keeps_domain && ours->domain == domain) ||
            (theirs->keeps_domain && theirs->domain == domain)) &&
           !may_be_one(ours, theirs);
}

/* Work strains what it is sensitive to, unless that is only low. The clock is strained by AVX-512
 * alone, and the network by nothing on the host. */
enum degree traits_friction(const struct traits *a, const struct traits *b, enum strain strain)
{
    enum degree ours = a->sensitivity[strain], theirs = b->sensitivity[strain];
    if (strain == STRAIN_NETWORK_LATENCY)
        return DEGREE_UNSTATED;
    if (strain == STRAIN_CPU_FREQUENCY) {
        ours = b->slows_clock ? ours : DEGREE_UNSTATED;
        theirs = a->slows_clock ? theirs : DEGREE_UNSTATED;
    } else if (ours <= DEGREE_LOW || theirs <= DEGREE_LOW) {
        return ours && theirs ? DEGREE_LOW : DEGREE_UNSTATED;
    }
    return ours > theirs ? ours : theirs;
}

bool traits_contend(const struct traits *ours, const struct traits *theirs)
{
    bool any = traits_clash(ours, theirs, false);
    for (enum strain strain = 0; strain < STRAIN_COUNT; strain++)
        any |= traits_friction(ours, theirs, strain) == DEGREE_CRITICAL;
    return any;
}
