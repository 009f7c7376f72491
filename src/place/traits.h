/* What some work is, as its neighbours see it: whose, how alone it must be, and what it strains. */
#pragma once

#include "ontology/schema.h"
#include "request/spec.h"

struct traits {
    /* These three are zero in a search that is for any work of some shape. */
    int64_t owner; /* the members of one owner never keep each other out */
    const char *consumer;
    const char *name;

    bool keeps_host;
    bool keeps_domain; /* and all hosts that agree with its own on... */
    resource_id domain;
    bool separates_tenants;
    bool slows_clock;                  /* it runs AVX-512 */
    uint8_t sensitivity[STRAIN_COUNT]; /* each an enum degree */
};

/* Whether work that asks for nothing special could be kept out by it. */
static inline bool traits_restrict(const struct traits *traits)
{
    return traits->keeps_host || traits->separates_tenants;
}

/* Whether they may not be on one host. For nobody in particular, whether that is certain. Work that
 * is dormant strains nothing, but isolation holds against it. */
bool traits_clash(const struct traits *ours, const struct traits *theirs, bool is_dormant);

/* The same, for two different hosts that agree on `domain`. */
bool traits_clash_across(const struct traits *ours, const struct traits *theirs,
                         resource_id domain);

/* How much the two would suffer from sharing what that strain is on; DEGREE_CRITICAL forbids it. */
enum degree traits_friction(const struct traits *a, const struct traits *b, enum strain strain);

/* Whether either could keep the other off a host, or a part of one. */
bool traits_contend(const struct traits *ours, const struct traits *theirs);
