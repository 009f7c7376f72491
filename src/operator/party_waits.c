/* Tells the parties that wait for tutti why they do, as Events, a few at each tick. */
#include "operator/party.h"

#include <inttypes.h>

#include "os/clock.h"

enum {
    RETELL_MS = 60000,
    MOST_TOLD_AT_ONCE = 200,
    MOST_TELLING_MS = 20,
};

void party_note_wait(struct party *party, const struct job *job, struct list *waiting)
{
    if (job->state != JOB_WAITING || job->guest.role != GUEST_PLACED) {
        list_remove(&party->waiting_link);
        party->told_at_ms = 0;
    } else if (list_is_empty(&party->waiting_link)) {
        list_append(waiting->next, &party->waiting_link);
    }
}

static void explain(struct party *party, struct job *job)
{
    struct buffer reason = {0};
    buffer_printf(&reason, "job %" PRId64 " of %s ", job->id, job_consumer(job));
    scheduler_explain(party->cluster->scheduler, job, &reason);
    if (!party_may_evict(party->cluster, party->kind))
        buffer_append_text(&reason, "; no pod is preemptible, as 'evict' is not allowed");
    party_tell_failure(party, buffer_text(&reason));
    buffer_free(&reason);
}

/* Newcomers stand first, and those that have been told go to the back. */
void party_explain_waits(struct list *waiting)
{
    int64_t now_ms = clock_steady_ms();
    for (int count = 0; count < MOST_TOLD_AT_ONCE && !list_is_empty(waiting); count++) {
        struct party *party = CONTAINER_OF(waiting->next, struct party, waiting_link);
        struct job *job = party_job(party);
        if ((party->told_at_ms && now_ms - party->told_at_ms < RETELL_MS) ||
            clock_steady_ms() - now_ms > MOST_TELLING_MS)
            return;
        party->told_at_ms = now_ms;
        list_append(waiting, list_pop(waiting));
        if (job && job->state == JOB_WAITING)
            explain(party, job);
    }
}
