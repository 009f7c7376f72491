#include "ontology/metric_cell.h"

#include <xxhash.h>

#include "base/text.h"

enum {
    MAX_BUCKETS = 256,
    MAX_STRING_BYTES = 4096,
};

struct metric_bucket {
    double bound;
    double count; /* of observations up to the bound */
};

static void add_bucket(struct metric_cell *cell, struct metric_bucket bucket)
{
    /* The first rank's buckets come in order; a later rank's are found among them. */
    size_t high = cell->buckets.count;
    size_t low = high && cell->buckets.items[high - 1].bound < bucket.bound ? high : 0;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (cell->buckets.items[middle].bound < bucket.bound)
            low = middle + 1;
        else
            high = middle;
    }
    size_t after = cell->buckets.count - low;
    if (after && cell->buckets.items[low].bound == bucket.bound) {
        cell->buckets.items[low].count += bucket.count;
    } else if (cell->buckets.count == MAX_BUCKETS) {
        cell->too_many_buckets = true;
    } else {
        ARRAY_PUSH(&cell->buckets, bucket);
        if (after) {
            struct metric_bucket *place = &cell->buckets.items[low];
            memmove(place + 1, place, after * sizeof(*place));
            *place = bucket;
        }
    }
}

/* NaN unless it is a number, or true or false in any letter case. */
static double label_number(struct slice label)
{
    double number;
    if (prometheus_parse_number(label, &number))
        return number;
    return slice_is_any_case(label, "true") ? 1 : slice_is_any_case(label, "false") ? 0 : NAN;
}

static void add_number(struct metric_total *total, enum metric_take take, double number)
{
    if (total->series++ == 0)
        total->number = number;
    else if (take == METRIC_MAX)
        total->number = fmax(total->number, number);
    else if (take == METRIC_MIN)
        total->number = fmin(total->number, number);
    else
        total->number += number;
}

void metric_cell_add(struct metric_cell *cell, const struct metric_compiled *rule,
                     const struct metric_term *term, struct metric_series *series)
{
    struct metric_total *total = &cell->totals[term->side];
    enum metric_take take = rule->take;
    double number = series->sample.value;
    if (rule->label.size && term->side == METRIC_DIVIDEND) {
        struct slice label = prometheus_find_label(series->sample.labels, rule->label);
        if (!label.data)
            return;
        if (rule->type == VALUE_STRING) {
            /* Where a series stays behind for each past value, samples hold the time. */
            if (!total->series || number > total->number)
                cell->label = label;
            take = METRIC_MAX;
        } else {
            number = label_number(label);
        }
    }
    if (!isfinite(number))
        return;
    if (take == METRIC_PERCENTILE) {
        if (!series->bound_read)
            series->bound = label_number(prometheus_find_label(series->sample.labels, SLICE("le")));
        series->bound_read = true;
        if (isnan(series->bound))
            return;
        add_bucket(cell, (struct metric_bucket){series->bound, number});
    }
    add_number(total, take, number);
    cell->terms |= term->bit;
}

/* As Prometheus' histogram_quantile: observations spread evenly within a bucket, the first starts
 * at zero, and those beyond the last finite bound lie on it. */
static double percentile(struct metric_cell *cell, const struct metric_compiled *rule,
                         int64_t now_ms)
{
    size_t count = cell->buckets.count;
    if (cell->too_many_buckets || count < 2 || cell->buckets.items[count - 1].bound != INFINITY)
        return NAN;
    double bounds[MAX_BUCKETS];
    double counts[MAX_BUCKETS]; /* each bucket's own, which show resets that their sums hide */
    for (size_t i = 0; i < count; i++) {
        bounds[i] = cell->buckets.items[i].bound;
        counts[i] = cell->buckets.items[i].count - (i ? cell->buckets.items[i - 1].count : 0);
    }
    uint64_t shape =
        XXH3_64bits_withSeed(bounds, count * sizeof(*bounds), cell->totals[METRIC_DIVIDEND].series);
    struct metric_counters counters = {counts, count, shape};
    metric_window_advance(&cell->window, counters, rule->window_ms, now_ms);
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += counts[i];
    if (!(total > 0))
        return NAN;

    double rank = total * rule->percentile / 100;
    double lower = fmin(0, bounds[0]);
    for (size_t i = 0; i < count - 1; i++) {
        if (counts[i] >= rank)
            return lower + (bounds[i] - lower) * rank / counts[i];
        lower = bounds[i];
        rank -= counts[i];
    }
    return lower;
}

static double rate(struct metric_cell *cell, const struct metric_compiled *rule, int64_t now_ms)
{
    const struct metric_total *dividend = &cell->totals[METRIC_DIVIDEND];
    const struct metric_total *divisor = &cell->totals[METRIC_DIVISOR];
    double increases[] = {dividend->number, divisor->number};
    struct metric_counters counters = {increases, COUNT_OF(increases),
                                       (uint64_t)dividend->series << 32 | divisor->series};
    int64_t span_ms = metric_window_advance(&cell->window, counters, rule->window_ms, now_ms);
    double per = rule->divides ? increases[1] : (double)span_ms / 1000;
    return per > 0 ? increases[0] / per : NAN;
}

static double combined(const struct metric_total *total, enum metric_take take)
{
    return take == METRIC_MEAN ? total->number / total->series : total->number;
}

/* NaN if there is none. */
static double number_of(struct metric_cell *cell, const struct metric_compiled *rule,
                        int64_t now_ms)
{
    if (rule->take == METRIC_PERCENTILE)
        return percentile(cell, rule, now_ms);
    if (rule->take == METRIC_RATE)
        return rate(cell, rule, now_ms);
    double per = rule->divides ? combined(&cell->totals[METRIC_DIVISOR], rule->take) : 1;
    return per != 0 ? combined(&cell->totals[METRIC_DIVIDEND], rule->take) / per : NAN;
}

static const char *string_of(struct metric_cell *cell)
{
    if (cell->label.size > MAX_STRING_BYTES || !text_is_utf8(cell->label) ||
        memchr(cell->label.data, '\0', cell->label.size))
        return NULL;
    cell->string = memory_resize(cell->string, cell->label.size + 1, 1);
    cell->string[prometheus_unescape(cell->label, cell->string)] = '\0';
    return cell->string;
}

static struct value value_of(struct metric_cell *cell, const struct metric_compiled *rule,
                             int64_t now_ms)
{
    if (cell->terms != rule->terms)
        return value_unknown();
    if (rule->type == VALUE_STRING)
        return value_string(rule->text ? rule->text : string_of(cell));
    struct value value = value_number(number_of(cell, rule, now_ms) * rule->scale);
    if (rule->type == VALUE_BOOLEAN && value.type == VALUE_NUMERIC)
        return value_boolean(value.number != 0);
    return value;
}

struct value metric_cell_finish(struct metric_cell *cell, const struct metric_compiled *rule,
                                int64_t now_ms)
{
    struct value value = value_of(cell, rule, now_ms);
    cell->terms = 0;
    memset(cell->totals, 0, sizeof(cell->totals));
    cell->buckets.count = 0;
    cell->too_many_buckets = false;
    cell->label = (struct slice){0};
    return value;
}

void metric_cell_destroy(struct metric_cell *cell)
{
    if (!cell)
        return;
    ARRAY_FREE(&cell->buckets);
    free(cell->string);
    metric_window_free(&cell->window);
    free(cell);
}
