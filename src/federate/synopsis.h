/* The summary that a cluster gives its peers: a map from the names of resources to values. Its size
 * has a bound that does not depend on the hosts. */
#pragma once

#include "schedule/scheduler.h"

enum {
    SYNOPSIS_MOST_TEXT_BYTES = 1024, /* a longer list is left out, and so is unknown */
};

/* As of the last cycle. */
void synopsis_encode(const struct scheduler *scheduler, struct buffer *out);

/* The answer to a peer that asks: {name, summary}. Returns the map, for more. */
struct msgpack_open synopsis_answer(const struct scheduler *scheduler, const char *name,
                                    struct buffer *out);

/* Describes a cluster by those values that belong in a summary and have the right type. */
void synopsis_describe(struct slice summary, struct ontology *ontology, struct entity cluster);

/* Whether a list in a summary has the word. */
bool synopsis_lists(struct slice list, const char *word);
