/* The promises, judged by what members and users have seen for themselves. Each call notes
 * something that has just happened, and ends the program if that breaks one. */
#pragma once

#include "members.h"
#include "users.h"

/* So that an outcome shows which attempt it came from. */
static inline int64_t failing_code(int64_t attempt)
{
    return 1 + attempt % 100;
}

void promises_end(void);

void promises_see_record(const char *key, struct slice value, bool is_of_leader);

/* The leader, whose term began at that time, is writing. */
void promises_note_silences(int64_t term_began_at_us);

void promises_see_contact(struct host *host, int64_t sent_at_us);
void promises_see_order(struct host *host, struct slice method, int64_t epoch);

/* Fills in the run's submission. */
void promises_see_launch(struct run *run, struct slice order);
void promises_see_start(const struct run *run);
void promises_see_stop(const struct run *run);

/* Each takes a job or an array, as the API describes it. */
void promises_see_receipt(struct submission *submission, struct slice description);
void promises_see_cancel(const struct submission *submission, struct slice description);
void promises_see_job(struct slice description);

/* The audit log must come to have an entry whose subject starts so. */
__attribute__((format(printf, 2, 3))) void promises_expect_audit(const char *action,
                                                                 const char *format, ...);

/* These take lists, once all is at rest. */
void promises_check_jobs(struct slice jobs);
void promises_check_audit(struct slice entries);
