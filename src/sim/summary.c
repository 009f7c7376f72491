#include "sim/summary.h"

#include <inttypes.h>
#include <math.h>

#include "base/units.h"

typedef ARRAY(int64_t) wait_array;

static int compare_waits(const void *first, const void *second)
{
    int64_t a = *(const int64_t *)first;
    int64_t b = *(const int64_t *)second;
    return (a > b) - (a < b);
}

static int compare_rows(const void *first, const void *second)
{
    return strcmp(((const struct summary_row *)first)->consumer,
                  ((const struct summary_row *)second)->consumer);
}

static void add_job(struct summary_row *row, wait_array *waits, const struct diary_job *job)
{
    row->jobs++;
    row->states[job->state]++;
    row->evictions += job->evictions;
    row->shrinks += job->shrinks;
    hours_add(&row->used, &job->used);
    hours_add(&row->lost, &job->lost);
    if (job->state != JOB_REFUSED || job->waited_ms)
        ARRAY_PUSH(waits, job->waited_ms);
}

/* The percentile is by nearest rank, so it is some job's own wait. */
static void take_waits(struct summary_row *row, wait_array *waits)
{
    size_t count = waits->count;
    if (!count)
        return;
    qsort(waits->items, count, sizeof(*waits->items), compare_waits);
    double sum = 0;
    ARRAY_EACH (ms, waits)
        sum += (double)*ms;
    row->wait_count = (int64_t)count;
    row->wait_mean_ms = llround(sum / (double)count);
    row->wait_p95_ms = waits->items[(95 * count + 99) / 100 - 1];
    row->wait_longest_ms = waits->items[count - 1];
    ARRAY_FREE(waits);
}

void summary_make(struct sim_summary *summary, const struct sim *sim)
{
    const struct diary *diary = &sim->diary;
    size_t count = diary->consumers.count;
    struct summary_row *rows = memory_zeroed(count, sizeof(*rows));
    wait_array *waits = memory_zeroed(count + 1, sizeof(*waits));
    *summary = (struct sim_summary){{rows, count, count}, .mainstay = ASSET_CPU};
    ARRAY_EACH (job, &diary->jobs) {
        add_job(&rows[job->consumer], &waits[job->consumer], job);
        add_job(&summary->total, &waits[count], job);
        if (job->used.of[ASSET_GPU] > 0 || job->amount.of[ASSET_GPU])
            summary->mainstay = ASSET_GPU;
    }
    for (uint32_t index = 0; index < count; index++) {
        rows[index].consumer = diary->consumers.items[index]->path;
        rows[index].index = index;
        take_waits(&rows[index], &waits[index]);
    }
    take_waits(&summary->total, &waits[count]);
    free(waits);
    qsort(rows, count, sizeof(*rows), compare_rows);
    ARRAY_EACH (group, &diary->groups)
        hours_add(&summary->offered, &group->offered);
}

void summary_free(struct sim_summary *summary)
{
    ARRAY_FREE(&summary->consumers);
}

double summary_share(const struct hours *used, const struct hours *offered, enum asset asset)
{
    return offered->of[asset] > 0 ? used->of[asset] / offered->of[asset] : 0;
}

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
