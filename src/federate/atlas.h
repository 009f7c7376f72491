/* What is known of the peers, and the choice among them. A choice reads only their summaries, so
 * it costs the same however many hosts they have. It is a guess, which the peer then confirms. */
#pragma once

#include "federate/settings.h"
#include "request/request.h"

enum {
    ATLAS_NONE = -1
};

/* A peer goes by its place in the settings. The settings and the schema must outlive the atlas. */
struct atlas *atlas_create(const struct overflow_settings *settings, const struct schema *schema);
void atlas_destroy(struct atlas *atlas);

void atlas_hear(struct atlas *atlas, int peer, struct slice summary, double round_trip_ms);

/* Its values turn unknown. */
void atlas_lose(struct atlas *atlas, int peer, const char *problem);

/* Adds to the count of our jobs that are there. */
void atlas_count(struct atlas *atlas, int peer, int64_t jobs);

bool atlas_is_up(const struct atlas *atlas, int peer);

/* The set of peers that are sent no work, or that have no host where the request must stay. */
uint64_t atlas_barred(const struct atlas *atlas, const struct request *request);

/* The best of the others that is up and selected, and not in the set `passed`; or ATLAS_NONE. Those
 * that seem to have room come first, then `order` decides, then the most that is free. */
int atlas_choose(const struct atlas *atlas, const struct request *request, uint64_t passed,
                 bool needs_room);

/* Adds the peers to an ontology, as clusters. */
void atlas_describe(const struct atlas *atlas, struct ontology *ontology);
