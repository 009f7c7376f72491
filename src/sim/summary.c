#include "sim/summary.h"

#include <math.h>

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
