/* A run's figures in words, for terminals and pages alike. */
#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"
#include "sim/summary.h"

enum {
    MOST_ENTRIES_TOLD = 10 /* in each state */
};

const struct summary_list summary_lists[] = {
    {"Still waiting", JOB_WAITING},
    {"Refused", JOB_REFUSED},
    {"Failed", JOB_FAILED},
    {NULL},
};

void summary_format_ending(const struct sim *sim, struct buffer *out)
{
    size_t jobs = sim->diary.jobs.count, hosts = sim->scheduler.fleet.machines.count;
    buffer_printf(out, "%zu job%s on %zu host%s, over ", jobs, jobs == 1 ? "" : "s", hosts,
                  hosts == 1 ? "" : "s");
    units_format_duration(out, sim_elapsed_ms(sim));
    if (sim->ending == SIM_AT_REST)
        buffer_append_text(out, ", after which nothing more happens");
    if (sim->ending == SIM_CUT_OFF)
        buffer_append_text(out, ", cut off there since it does not come to rest; set 'until'");
    buffer_append_text(out, ".");
}

struct cells {
    struct buffer *out;
    bool are_headings;
    size_t count;
};

__attribute__((format(printf, 3, 4))) static void add_cell(struct cells *cells, const char *heading,
                                                           const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (cells->are_headings)
        buffer_append_text(cells->out, heading);
    else
        buffer_vprintf(cells->out, format, arguments);
    va_end(arguments);
    buffer_append(cells->out, "", 1);
    cells->count++;
}

static void add_wait(struct cells *cells, const char *heading, int64_t ms, bool is_known)
{
    struct buffer text = {0};
    int64_t unit_ms = ms >= 3600000 ? 60000 : ms >= 1000 ? 1000 : 1;
    units_format_duration(&text, (ms + unit_ms / 2) / unit_ms * unit_ms);
    add_cell(cells, heading, "%s", is_known ? buffer_text(&text) : "-");
    buffer_free(&text);
}

static void add_hours(struct cells *cells, const char *heading, double hours)
{
    add_cell(cells, heading, "%.*f", hours > 0 && hours < 1 ? 2 : 1, hours);
}

size_t summary_format_row(const struct sim_summary *summary, const struct summary_row *row,
                          struct buffer *out)
{
    struct cells cells = {out, !row};
    enum asset asset = summary->mainstay;
    row = row ? row : &summary->total;
    add_cell(&cells, "consumer", "%s", row->consumer ? row->consumer : "all");
    for (enum job_state state = 0; state < JOB_STATE_COUNT; state++) {
        if (summary->total.states[state])
            add_cell(&cells, job_state_name(state), "%" PRId64, row->states[state]);
    }
    add_wait(&cells, "mean wait", row->wait_mean_ms, row->wait_count);
    add_wait(&cells, "p95", row->wait_p95_ms, row->wait_count);
    add_wait(&cells, "longest", row->wait_longest_ms, row->wait_count);
    add_hours(&cells, asset == ASSET_GPU ? "GPU-hours" : "CPU-hours", row->used.of[asset]);
    add_cell(&cells, "share", "%.1f%%", 100 * summary_share(&row->used, &summary->offered, asset));
    add_cell(&cells, "evictions", "%" PRId64, row->evictions);
    if (summary->total.shrinks)
        add_cell(&cells, "shrinks", "%" PRId64, row->shrinks);
    add_hours(&cells, "hours lost", row->lost.of[asset]);
    return cells.count;
}

static void format_job(struct sim *sim, struct job *job, int64_t others, struct buffer *out)
{
    struct buffer line = {0};
    buffer_printf(&line, "%s (job %" PRId64 ", %s)", job->request.name, job->id, job_consumer(job));
    if (others)
        buffer_printf(&line, " and %" PRId64 " more of its copies", others);
    buffer_append_text(&line, ": ");
    scheduler_explain(&sim->scheduler, job, &line);
    text_append_printable(out, buffer_slice(&line));
    buffer_append(out, "", 1);
    buffer_free(&line);
}

/* The first of an entry's copies speaks for the rest. */
void summary_format_jobs(struct sim *sim, enum job_state state, struct buffer *out)
{
    struct {
        struct job *first;
        int64_t count;
    } told[MOST_ENTRIES_TOLD + 1] = {0};
    ARRAY_EACH (job, &sim->scheduler.jobs) {
        if ((*job)->state != state)
            continue;
        size_t i = 0;
        while (i < MOST_ENTRIES_TOLD && told[i].first &&
               sim_source(sim, told[i].first) != sim_source(sim, *job))
            i++;
        told[i].first = told[i].first ? told[i].first : *job;
        told[i].count++;
    }
    for (size_t i = 0; i < MOST_ENTRIES_TOLD && told[i].first; i++)
        format_job(sim, told[i].first, told[i].count - 1, out);
    if (told[MOST_ENTRIES_TOLD].count)
        buffer_printf(out, "and %" PRId64 " more, which --json lists%c",
                      told[MOST_ENTRIES_TOLD].count, '\0');
}
