/* What each gateway says of the instances, and the one account that the broker makes of it.
 *
 * `active_requests` is the sum. Any other value is that of the longest-standing witness that has
 * one, those that find the instance healthy coming first. So an instance is healthy if any gateway
 * can use it, and its counters do not hop between scrapes that were made at different moments. */
#pragma once

#include "base/array.h"
#include "ontology/ontology.h"
#include "ontology/reading.h"

/* The owner sets `ontology`, which gets the account, and zeroes the rest. */
struct testimony {
    struct ontology *ontology;
    ARRAY(struct ontology *) witnesses; /* each one's own word, on instances of the same rows */
};

/* A new witness, which is known by what this returns. */
struct ontology *testimony_call(struct testimony *testimony);

/* Ignores a reading whose part is no instance. */
void testimony_take(struct testimony *testimony, struct ontology *witness,
                    const struct reading *readings, size_t count, int64_t now_ms);

/* Takes back all that it has said. It keeps its place. */
void testimony_withdraw(struct testimony *testimony, struct ontology *witness, int64_t now_ms);

/* Likewise, and frees it. The testimony holds no memory once the last has gone. */
void testimony_dismiss(struct testimony *testimony, struct ontology *witness, int64_t now_ms);
