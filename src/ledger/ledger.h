/* The usage ledger: every attempt of every job, and the gateways' tokens. It watches the scheduler,
 * and leaves records for its caller to store:
 *
 *     usage/attempt/JOB/ATTEMPT     written as members start and end, and last when it ends
 *     usage/digest/SERIAL           the sums of old attempts; see ledger/digest.h
 *     usage/owned/GROUP:CONSUMER    a dial of ledger/rates.h, written when it changes pace
 *     usage/price/HOST              likewise
 *     usage/tokens/HOUR/RUN/SERIAL  a line of ledger/tokens.h
 *
 * In each step the caller stores a changed job and then calls ledger_follow(), and after the cycle
 * calls ledger_end_step(). So the stored ledger is never ahead of the stored jobs. If a crash cuts
 * it off behind them, the first steps after the load catch up. */
#pragma once

#include "ledger/entry.h"
#include "ledger/tokens.h"

struct token_entry {
    struct token_line_id id;
    int64_t hour;
    const struct payer *payer;
    int64_t counts[TOKENS_COUNT];
};

/* Read it freely; change it only through the calls below. */
struct ledger {
    ARRAY(struct entry *) entries; /* by job, then attempt */
    struct map tokens;             /* of struct token_entry, by id */
    struct map day_sums; /* of struct day_sum, for the attempts that have no entry any more */
    struct payers payers;
    int64_t now_ms; /* it stands still while the wall clock is behind it */

    /* The rest is private. */
    struct ledger_sink sink;
    struct arena arena;
    struct rates rates;
    struct list tabs;
    int64_t ended_count; /* of entries */
    int64_t last_digest;
    int64_t tidied_on_day;
    bool has_checked_tabs; /* against the jobs, since the load */
    bool has_checked_jobs;
};

struct ledger *ledger_create(struct ledger_sink sink);
void ledger_destroy(struct ledger *ledger);

/* Takes a stored record whose key begins with LEDGER_PREFIX. They come in order of key. */
bool ledger_restore(struct ledger *ledger, struct slice key, struct slice value,
                    struct error *error);

/* Enters whatever has started or ended of a job. Safe to repeat. */
void ledger_follow(struct ledger *ledger, const struct job *job, int64_t now_ms);

/* Brings prices and ownership up to date, and digests old attempts. */
void ledger_end_step(struct ledger *ledger, const struct scheduler *scheduler, int64_t now_ms);

void ledger_count_tokens(struct ledger *ledger, const struct token_line *line);

/* How many entries there are up to and including that attempt. */
size_t ledger_count_until(const struct ledger *ledger, int64_t job, int64_t attempt);
