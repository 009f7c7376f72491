/* What the users and the admin ask for, and what they have been told. */
#pragma once

#include "world.h"

#define SECRET_TEXT "a secret in the clear"

struct submission {
    int64_t number;
    int64_t size; /* in jobs */
    int64_t members, least_members;
    int64_t work_us;
    size_t secret_bytes; /* of its environment's one variable */
    bool is_array, fails, is_preemptible, requeues, may_overlap;
    bool is_endless; /* so it is cancelled */
    bool is_cancelled;
    struct submission *after; /* or NULL */

    int64_t sent_at_us;
    int64_t first_id; /* 0 until acknowledged */
    bool has_sent_cancel;
};

void users_begin(void);

/* NULL if there is none of that number. */
struct submission *users_submission(int64_t number);

/* Whether the admin has had the answers to all its calls about tokens and drains. */
bool users_are_settled(void);

/* Has each token tried, and each drain that a late call may have brought back undone. */
void users_tidy_up(void);
