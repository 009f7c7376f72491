/* All that the cluster has from its providers. Each rental is the record cloud/rental/ID, in 16
 * digits, and cloud/books has {last_id, month, spent: {PAYER: AMOUNT}}.
 *
 *     estate.c    the records, and what is known of each provider
 *     budget.c    who may spend how much more
 *     shopping.c  which machines waiting work calls for; showroom.c tries them on
 *     upkeep.c    joining, idling, draining
 *     errands.c   which scripts to run; answers.c takes what they print
 *
 * Its owner stores what is unsaved, and runs an errand only once that is on disk. */
#pragma once

#include "cloud/rental.h"
#include "cloud/settings.h"
#include "schedule/scheduler.h"

/* What a provider last said of a template, and how buying it has gone. */
struct offer {
    char *id;
    bool is_listed;
    double cpus, mem_mib, gpus; /* NAN if it did not say */
    double most, available;     /* or infinite */
    int64_t failures;
    int64_t paused_until_ms;
    char *problem; /* why */
};

struct supplier {
    char *name;
    ARRAY(struct offer *) offers;
    bool has_answered;
    char *problem; /* with its last call of some kind, or NULL */
    int failed_at; /* that kind */
    int64_t templates_due_ms;
    int64_t notices_due_ms;
};

struct spending {
    char *payer;
    double amount; /* this month, apart from what is still running up */
};

/* Why a line of waiting work gets no machine. */
struct excuse {
    int64_t job; /* its head */
    char *text;
};

/* Hosts' identities, which only the broker can see to. */
struct doorkeeper {
    bool (*knows)(void *context, const char *host);
    void (*revoke_tokens)(void *context, const char *host);
    void (*expel)(void *context, const char *host);
    void *context;
};

struct estate {
    struct scheduler *scheduler;
    struct doorkeeper doorkeeper;
    /* These two are its owner's to set before each call. */
    const struct cloud_settings *settings;
    int64_t now_ms;

    int64_t opened_at_ms;
    ARRAY(struct rental *) rentals; /* in order of id */
    ARRAY(int64_t) dropped;         /* whose records are yet to be deleted */
    ARRAY(struct supplier *) suppliers;
    ARRAY(struct errand *) errands; /* that are under way */
    ARRAY(struct excuse) excuses;
    size_t next_line; /* where there are too many to shop for at once */
    bool has_stirred; /* the scheduler, which is then owed a cycle */

    int64_t last_id;
    int64_t month_ms; /* when the one began that `spent` is for */
    ARRAY(struct spending) spent;
    bool are_books_unsaved;
};

#define ESTATE_PREFIX "cloud/"

void estate_free(struct estate *estate);

/* Takes the record with that key, less the prefix. False if it is damaged. */
bool estate_restore(struct estate *estate, struct slice key, struct slice record);

/* Calls `write` for each record that has changed; an empty one is to be deleted. Any prefix of them
 * errs towards having spent more. */
void estate_save(struct estate *estate,
                 void (*write)(void *context, const char *key, struct slice record), void *context);

/* NULL if there is none. */
struct rental *estate_find(const struct estate *estate, int64_t id);

/* Both add one if need be. */
struct supplier *estate_supplier(struct estate *estate, const char *name);
struct offer *estate_offer(struct estate *estate, const char *provider, const char *template);

struct offer_size {
    int64_t cpus, mem_bytes; /* 0 if unknown */
    int64_t gpus;
};

struct offer_size offer_size(const struct offer *offer, const struct cloud_template *template);

/* How many more can be had. */
double offer_left(struct estate *estate, const struct cloud_provider *provider,
                  const struct cloud_template *template);

/* Why none can be had just now, if that is not their number; else NULL. */
const char *offer_problem(struct estate *estate, const char *provider, const struct offer *offer);

/* As a rental of that template has them. */
void estate_encode_values(const struct estate *estate, const struct cloud_template *template,
                          struct buffer *out);

/* A new one, that is being asked for. */
struct rental *estate_add(struct estate *estate, const struct cloud_provider *provider,
                          const struct cloud_template *template, const char *payer);

/* Buys no more of its template for a while, which doubles with each failure. */
void estate_pause(struct estate *estate, const struct rental *rental, const char *why);

/* After so many failures in a row, when to try again. */
int64_t estate_retry_ms(const struct estate *estate, int64_t failures);

/* The host of that name, which may be NULL, if it has been heard of. */
struct machine *estate_machine(const struct estate *estate, const char *name);

/* What its host's `purse` is to be. */
uint64_t estate_purse(const struct estate *estate, const struct rental *rental);

/* It is no longer ours, or never was. */
void estate_end(struct estate *estate, struct rental *rental);

/* Forgets those that are gone, and whose orders are closed. */
void estate_tidy(struct estate *estate);

static inline bool rental_is_of(const struct rental *rental, const char *provider,
                                const char *template)
{
    return rental->state != RENTAL_GONE && strcmp(rental->provider, provider) == 0 &&
           (!template || strcmp(rental->template, template) == 0);
}
