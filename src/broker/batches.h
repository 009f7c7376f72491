/* Jobs that were submitted together, as an array or a file of requests. They have consecutive ids,
 * and share one environment, which is kept until the last of them has ended. */
#pragma once

#include "auth/secret.h"
#include "schedule/scheduler.h"

struct batch {
    int64_t id; /* of its first job */
    int64_t size;
    struct buffer environment; /* sealed */
    int64_t ended;             /* how many, from the first on, are known to have */
};

/* A zeroed one is empty. */
struct batches {
    struct map by_id;
};

struct batch *batches_add(struct batches *batches, int64_t id, int64_t size);

/* NULL if there is none, as for an id of 0. */
struct batch *batches_find(const struct batches *batches, int64_t id);

void batches_remove(struct batches *batches, struct batch *batch);
void batches_free(struct batches *batches);

/* Whether none of its jobs is left. All calls together take time by its size. */
bool batch_is_over(struct batch *batch, const struct scheduler *scheduler);

/* Appends a map of the job's own variables, and then its batch's. False if the key has changed. */
bool batches_unseal(const struct batches *batches, const struct job *job, const struct secret *key,
                    struct buffer *out);
