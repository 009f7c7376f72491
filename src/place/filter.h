/* The hard needs that a host meets or fails whatever else runs on it. */
#pragma once

#include "place/search.h"

/* The first that the lot's host fails, if any. */
struct fault filter_lot(const struct search *search, const struct lot *lot);

/* How many of its needs the lot fails, its size among them. */
int filter_count_misses(const struct search *search, const struct lot *lot);

bool filter_passes(const struct search *search, const struct machine *machine,
                   const struct test *test);

/* Whether the host fails a test that the field with that tail asks for. */
bool filter_fails_field(const struct search *search, const struct machine *machine,
                        const char *tail);

/* Why the demand may not have that GPU, or CAUSE_NONE. */
enum cause filter_gpu(const struct search *search, const struct machine_gpu *gpu);

/* One member's part of its host's price, by the hour; NAN if that is unknown. */
double filter_price(const struct search *search, const struct machine *machine);

/* A host as a resReq sees it: with its consumable values as they are after what is reserved. */
struct outlook {
    struct resreq_subject subject;
    struct resreq_override overrides[2 * DEMAND_MOST_RESERVES];
};

void outlook_of(struct outlook *outlook, const struct search *search,
                const struct machine *machine);

/* As an order sees it: with no more `mem` than no member holds. A select goes by the measured
 * value, so that it does not hide a host where eviction could make room. */
void outlook_for_order(struct outlook *outlook, const struct search *search,
                       const struct machine *machine);
