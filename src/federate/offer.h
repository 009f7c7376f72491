/* Which jobs are offered to the peers, on what terms, and what a peer makes of an offer. */
#pragma once

#include "federate/atlas.h"
#include "schedule/trip.h"

enum {
    OFFER_MOST_DUE = 256
};

typedef ARRAY(int64_t) job_ids;

/* Whether a job may be offered now. A consumer that is at its cap here gets no more elsewhere. */
bool offer_is_due(struct scheduler *scheduler, const struct overflow_settings *settings,
                  const struct job *job, int64_t now_ms);

/* The first job of a line that is due; or 0. */
int64_t offer_first_due(struct scheduler *scheduler, const struct overflow_settings *settings,
                        const struct line *line, int64_t now_ms);

/* Replaces the list with those of all lines, the highest priority and then the oldest first. */
void offer_list_due(struct scheduler *scheduler, const struct overflow_settings *settings,
                    int64_t now_ms, job_ids *due);

struct offer {
    int peer;        /* ATLAS_NONE once all have been asked: the job then rests, or is refused */
    bool will_queue; /* it is to go even if it cannot start there at once */
};

/* For a job that is due. One that only a peer could run queues at the best, if none has room. */
struct offer offer_next(struct scheduler *scheduler, const struct atlas *atlas,
                        const struct overflow_settings *settings, struct job *job, int64_t now_ms);

enum offer_verdict {
    OFFER_NEVER,
    OFFER_LATER,
    OFFER_NOW,
    OFFER_UNSURE, /* such as while its hosts are joining */
    OFFER_VERDICT_COUNT,
};

extern const char *const offer_verdict_names[OFFER_VERDICT_COUNT];

/* Notes a peer's verdict, and returns whether the job is to go there. */
bool offer_hear(struct job *job, struct offer offer, enum offer_verdict verdict,
                const char *remark);

/* What it needs, with nothing of what it runs, for a peer to judge. */
void offer_encode_terms(const struct job *job, struct buffer *out);

/* The whole request of a job abroad, with the wait limit that it has there. */
void offer_encode_request(const struct job *job, const struct overflow_settings *settings,
                          int64_t now_ms, struct buffer *out);

/* At the peer, for a job that has not been submitted. Fills `why` unless it is OFFER_NOW. */
enum offer_verdict offer_judge(struct scheduler *scheduler, struct job *job, int64_t now_ms,
                               struct error *why);

/* At the peer: whether it remembers every job that it has made after the one of that id. */
bool offer_remembers_since(const struct scheduler *scheduler, int64_t mark);

/* Of those parts of a job's description whose change its origin must hear of. Never negative. */
int64_t offer_digest_news(struct slice news);
