#include "sim/chart.h"

#include <math.h>

enum {
    LEAST_SPAN_MS = 1000 /* so that a run of one instant shows how it ended */
};

/* A waiting job counts for this much of a running one, in choosing whom to name. */
#define WAITING_WEIGHT 0.1

unsigned *chart_subjects(const struct sim *sim)
{
    unsigned *subjects = memory_zeroed(sim->diary.groups.count, sizeof(*subjects));
    ARRAY_EACH (change, &sim->diary.changes) {
        if (change->milli[ASSET_GPU])
            subjects[change->group] |= ASSET_BIT(ASSET_GPU);
        else if (change->milli[ASSET_CPU] && change->kind != DIARY_CAPACITY)
            subjects[change->group] |= ASSET_BIT(ASSET_CPU);
    }
    ARRAY_EACH (change, &sim->diary.changes) {
        if (!subjects[change->group] && change->milli[ASSET_CPU])
            subjects[change->group] = ASSET_BIT(ASSET_CPU);
    }
    return subjects;
}

static struct slice branch_of(const char *path, size_t depth)
{
    size_t size = 0;
    for (; depth && path[size]; depth--)
        size += 1 + strcspn(path + size + 1, "/");
    return (struct slice){path, size};
}

/* Gives a series to each branch at that depth, and returns how many there are. It gives up once
 * they are too many. */
static size_t name_branches(struct chart *chart, const struct sim_summary *summary, size_t depth,
                            uint8_t *series_of)
{
    size_t count = 0;
    ARRAY_EACH (row, &summary->consumers) {
        struct slice branch = branch_of(row->consumer, depth);
        uint8_t i = 0;
        while (i < count && !slice_equal(chart->series[i].consumer, branch))
            i++;
        if (i == CHART_NAMED)
            return CHART_SERIES;
        chart->series[i].consumer = branch;
        series_of[row->index] = i;
        count += i == count;
    }
    return count;
}

/* Names the deepest branches that are few enough, which then keep their colours in every chart.
 * False if that would tell nobody apart. */
static bool name_by_tree(struct chart *chart, const struct sim_summary *summary, uint8_t *series_of)
{
    if (name_branches(chart, summary, SIZE_MAX, series_of) <= CHART_NAMED)
        return true;
    size_t depth = 0;
    while (name_branches(chart, summary, depth + 1, series_of) <= CHART_NAMED)
        depth++;
    return name_branches(chart, summary, depth, series_of) > 1;
}

/* By consumer, whether it is among the largest in the chart. */
static bool *choose_largest(const struct sim *sim, int64_t end_ms, uint32_t group, enum asset asset)
{
    size_t count = sim->diary.consumers.count;
    double *weights = memory_zeroed(count, sizeof(*weights));
    bool *is_named = memory_zeroed(count, sizeof(*is_named));
    ARRAY_EACH (change, &sim->diary.changes) {
        if (change->group == group && change->kind != DIARY_CAPACITY)
            weights[change->consumer] += (double)change->milli[asset] *
                                         (double)(end_ms - change->at_ms) *
                                         (change->kind == DIARY_HELD ? 1 : WAITING_WEIGHT);
    }
    for (size_t named = 0; named < CHART_NAMED && named < count; named++) {
        size_t best = count;
        for (size_t i = 0; i < count; i++)
            best = !is_named[i] && (best == count || weights[i] > weights[best]) ? i : best;
        is_named[best] = true;
    }
    free(weights);
    return is_named;
}

/* While a chart is being made, each column holds its difference from the one before. */
static void add_step(double columns[CHART_COLUMNS], double place, double amount)
{
    size_t column = (size_t)place;
    double part = place - (double)column;
    if (column < CHART_COLUMNS)
        columns[column] += amount * (1 - part);
    if (column + 1 < CHART_COLUMNS)
        columns[column + 1] += amount * part;
}

/* Returns whether anything is there. */
static bool sum_steps(double columns[CHART_COLUMNS])
{
    double level = 0;
    bool any = false;
    for (size_t column = 0; column < CHART_COLUMNS; column++) {
        level += columns[column];
        columns[column] = round(level * 1e6) / 1e6;
        any |= columns[column] > 0;
    }
    return any;
}

static void add_change(struct chart *chart, const struct diary_change *change, double place,
                       struct chart_series *series, enum asset asset)
{
    double amount = (double)change->milli[asset] / 1000;
    if (change->kind == DIARY_EVICTION)
        chart->evictions[place < CHART_COLUMNS ? (size_t)place : CHART_COLUMNS - 1] += amount > 0;
    else if (change->kind == DIARY_CAPACITY)
        add_step(chart->capacity, place, amount);
    else
        add_step(change->kind == DIARY_HELD ? series->held : series->waiting, place, amount);
}

struct chart *chart_make(const struct sim *sim, const struct sim_summary *summary, uint32_t group,
                         enum asset asset)
{
    struct chart *chart = MEMORY_NEW(struct chart);
    chart->span_ms = sim_elapsed_ms(sim) ? sim_elapsed_ms(sim) : LEAST_SPAN_MS;
    uint8_t *series_of = memory_zeroed(summary->consumers.count + 1, sizeof(*series_of));
    if (!name_by_tree(chart, summary, series_of)) {
        bool *is_named = choose_largest(sim, sim->origin_ms + chart->span_ms, group, asset);
        uint8_t named = 0;
        ARRAY_EACH (row, &summary->consumers) {
            series_of[row->index] = is_named[row->index] ? named++ : CHART_NAMED;
            if (is_named[row->index])
                chart->series[series_of[row->index]].consumer = slice_of(row->consumer);
        }
        free(is_named);
    }
    ARRAY_EACH (change, &sim->diary.changes) {
        double place =
            (double)(change->at_ms - sim->origin_ms) * CHART_COLUMNS / (double)chart->span_ms;
        if (change->group == group)
            add_change(chart, change, place, &chart->series[series_of[change->consumer]], asset);
    }
    sum_steps(chart->capacity);
    for (struct chart_series *series = chart->series; series < chart->series + CHART_SERIES;
         series++) {
        series->is_drawn = sum_steps(series->held);
        series->is_drawn |= sum_steps(series->waiting);
    }
    free(series_of);
    return chart;
}
