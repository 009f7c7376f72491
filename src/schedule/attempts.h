/* What a job remembers of the attempts after which it was requeued: where they ran, which is where
 * their output lies, and how they ended. Only the newest are kept. */
#pragma once

#include "schedule/allocation.h"

enum {
    ATTEMPTS_MOST = 16,
    ATTEMPTS_MOST_STAYS = 4096, /* of all of them together, unless the newest alone has more */
};

/* Consecutive ranks on one host. */
struct stay {
    char *host;
    int64_t ranks;
};

struct past_attempt {
    int64_t number;
    int64_t started_at_ms;
    int64_t ended_at_ms;
    char *reason; /* or NULL */
    ARRAY(struct stay) stays;
};

/* The oldest first. Zeroed, it is empty. */
struct attempts {
    ARRAY(struct past_attempt) all;
};

/* Takes over an attempt that has no stays yet, and gives it those of the members. */
void attempts_add(struct attempts *attempts, struct past_attempt attempt,
                  const member_array *members);
void attempts_free(struct attempts *attempts);

/* NULL if it is not known. */
const char *attempts_host_of(const struct attempts *attempts, int64_t number, int64_t rank);

/* As a list: for the store, from it, and for users. */
void attempts_encode(const struct attempts *attempts, struct buffer *out);
void attempts_decode(struct attempts *attempts, struct slice list);
void attempts_describe(const struct attempts *attempts, struct buffer *out);
