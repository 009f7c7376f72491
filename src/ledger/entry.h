/* The ledger's entry for one attempt of a job. It refers to nothing of the job's own. */
#pragma once

#include "base/list.h"
#include "ledger/payer.h"
#include "ledger/rates.h"

#define ENTRY_PREFIX LEDGER_PREFIX "attempt/"

/* The order is that of the stored form. */
enum measure {
    MEASURE_GPU_HOURS,
    MEASURE_OWNED_GPU_HOURS,
    MEASURE_CPU_HOURS,
    MEASURE_MEM_GIB_HOURS,
    MEASURE_COST,
    MEASURE_UNPRICED_HOURS, /* of members */
    MEASURE_UNPRICED_GPU_HOURS,
    MEASURE_COUNT,
};

struct charge {
    double of[MEASURE_COUNT];
};

/* One for each day, from that on which the attempt began. */
struct charges {
    struct charge *days;
    size_t count;
};

enum outcome {
    OUTCOME_RUNNING,
    OUTCOME_DONE,
    OUTCOME_FAILED,
    OUTCOME_CANCELLED,
    OUTCOME_EVICTED,
    OUTCOME_LOST,
    OUTCOME_COUNT,
};

/* A member that holds capacity, and the dials' readings when it was last charged. */
struct lease {
    int64_t rank;
    struct assets amount;
    double host_share; /* 0 if the host's size was not known */
    struct tariff *tariff;
    int64_t from_ms;
    double cost;
    double priced;
    double owned;
};

/* What an entry has only while its attempt lasts. */
struct tab {
    struct entry *entry;
    struct list link;
    const char *group;     /* where it runs now */
    struct branch *branch; /* NULL while it has no GPUs */
    int64_t evictions;     /* of the job, before this attempt */
    ARRAY(struct lease) leases;
};

struct entry {
    int64_t job;
    int64_t attempt;
    const struct payer *payer;
    char *name;
    int64_t started_at_ms;
    int64_t ended_at_ms; /* 0 until it has */
    int32_t members;     /* that have ever started */
    int16_t exit_code;   /* or JOB_NO_EXIT_CODE */
    uint8_t outcome;
    struct charges charges; /* without the leases' */
    struct tab *tab;        /* NULL once it has ended */
};

const char *outcome_name(enum outcome outcome);

static inline void charge_add(struct charge *sum, const struct charge *part)
{
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
        sum->of[measure] += part->of[measure];
}

/* As a list of the measures. */
void charge_encode(const struct charge *charge, struct buffer *out);
bool charge_decode(struct charge *charge, struct slice list);

void entry_destroy(struct entry *entry);

void entry_open_tab(struct entry *entry, const char *group, int64_t evictions);
void entry_close_tab(struct entry *entry);

/* Adds a lease to its tab, as a user of the dials; and takes one's use back. */
void entry_add_lease(struct entry *entry, struct rates *rates, const struct lease *lease);
void entry_release(const struct entry *entry, struct rates *rates, const struct lease *lease);

/* Adds what a lease of the entry has run up by some time. */
void entry_charge(const struct entry *entry, const struct lease *lease, int64_t until_ms,
                  struct charges *charges);

/* Its charges so far: its own if it has ended, and otherwise made in `room`. */
const struct charges *entry_charges(const struct entry *entry, int64_t now_ms,
                                    struct charges *room);

void entry_save(const struct entry *entry, struct ledger_sink sink);
void entry_erase(const struct entry *entry, struct ledger_sink sink);

/* Reads a stored record into a zeroed entry, which must be destroyed in either case. */
bool entry_decode(struct entry *entry, struct slice record, struct payers *payers,
                  struct rates *rates);
