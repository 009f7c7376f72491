/* A run that has ended, in figures. */
#pragma once

#include "sim/sim.h"

struct summary_row {
    const char *consumer; /* NULL for the total */
    uint32_t index;       /* among the diary's consumers */
    int64_t jobs;
    int64_t states[JOB_STATE_COUNT];
    /* Of each job's whole time in the queue, leaving out those that were refused on arrival. */
    int64_t wait_count;
    int64_t wait_mean_ms, wait_p95_ms, wait_longest_ms;
    struct hours used, lost;
    int64_t evictions, shrinks;
};

struct sim_summary {
    ARRAY(struct summary_row) consumers; /* that had jobs, by path */
    struct summary_row total;
    struct hours offered;
    enum asset mainstay; /* GPUs if any job held or awaited one, or else CPUs */
};

void summary_make(struct sim_summary *summary, const struct sim *sim);
void summary_free(struct sim_summary *summary);

/* The part of the capacity, from 0 to 1. */
double summary_share(const struct hours *used, const struct hours *offered, enum asset asset);

/* Appends a sentence on what was played, and how it ended. */
void summary_format_ending(const struct sim *sim, struct buffer *out);

/* Appends the cells of a row of the table by consumer, or with NULL the
 * headings, each ending in NUL. Returns how many. States that no job is in have no column. */
size_t summary_format_row(const struct sim_summary *summary, const struct summary_row *row,
                          struct buffer *out);

/* The states in which jobs are listed with their reasons. The last row has no title. */
struct summary_list {
    const char *title;
    enum job_state state;
};

extern const struct summary_list summary_lists[];

/* Appends a few printable lines on the jobs in that state, each ending in NUL. */
void summary_format_jobs(struct sim *sim, enum job_state state, struct buffer *out);

/* The JSON forms, as MessagePack: a map of all but the jobs, and one job. */
void summary_describe(const struct sim_summary *summary, const struct sim *sim, struct buffer *out);
void summary_describe_job(struct sim *sim, struct job *job, struct buffer *out);
