#include "ledger/query.h"

#include "base/memory.h"
#include "base/suggest.h"
#include "base/text.h"
#include "base/units.h"
#include "request/labels.h"
#include "wire/msgpack.h"

#define LABEL_PREFIX "label:"

static const struct {
    const char *name;
    enum dimension_kind kind;
    enum period period;
} named[] = {
    {"consumer", DIMENSION_CONSUMER},
    {"user", DIMENSION_USER},
    {"group", DIMENSION_GROUP},
    {"model", DIMENSION_MODEL},
    {"day", DIMENSION_PERIOD, PERIOD_DAY},
    {"week", DIMENSION_PERIOD, PERIOD_WEEK},
    {"month", DIMENSION_PERIOD, PERIOD_MONTH},
};

static bool read_dimension(struct usage_query *query, struct dimension *dimension,
                           struct error *error)
{
    if (slice_starts_with(dimension->name, LABEL_PREFIX)) {
        dimension->kind = DIMENSION_LABEL;
        dimension->label = slice_skip(dimension->name, strlen(LABEL_PREFIX));
        return labels_check_key(dimension->label, error);
    }
    struct suggestion suggestion = {dimension->name};
    for (size_t i = 0; i < COUNT_OF(named); i++) {
        suggest_offer(&suggestion, named[i].name);
        if (!slice_is(dimension->name, named[i].name))
            continue;
        dimension->kind = named[i].kind;
        if (dimension->kind != DIMENSION_PERIOD)
            return true;
        if (query->has_period)
            return error_invalid(error, "give only one of day, week and month");
        query->period = named[i].period;
        return query->has_period = true;
    }
    error_invalid(error, "usage cannot be reported by '%s'", TEXT_SHOWN(dimension->name));
    if (!suggest_append(&suggestion, error))
        error_append(error, "; write consumer, user, label:KEY, group, model, day, week or month");
    return false;
}

static bool read_by(struct usage_query *query, struct slice text, struct error *error)
{
    do {
        struct slice name = slice_trim(slice_cut(&text, ','));
        for (size_t i = 0; i < query->dimension_count; i++) {
            if (slice_equal(query->by[i].name, name))
                return error_invalid(error, "'%s' is given twice; keep one", TEXT_SHOWN(name));
        }
        if (query->dimension_count == QUERY_MAX_DIMENSIONS)
            return error_invalid(error, "give at most %d", QUERY_MAX_DIMENSIONS);
        struct dimension *dimension = &query->by[query->dimension_count++];
        dimension->name = name;
        if (!read_dimension(query, dimension, error))
            return false;
    } while (text.size);
    return true;
}

static bool read_days(struct slice text, int64_t now_ms, int64_t *first, int64_t *last,
                      struct error *error)
{
    int64_t ago_ms = 0;
    if (calendar_parse(text, first, last))
        return true;
    if (!slice_is(text, "today") &&
        !(slice_ends_with(text, "d") && units_parse_duration(text, &ago_ms, error)))
        return error_invalid(error,
                             "'%s' is not a day; write 2026-12-01, a month such as 2026-12, today, "
                             "or days ago such as 7d",
                             TEXT_SHOWN(text));
    *first = *last = calendar_day(ago_ms < now_ms ? now_ms - ago_ms : 0);
    return true;
}

static bool read_consumer(struct usage_query *query, struct slice text, struct error *error)
{
    if (!slice_starts_with(text, "/"))
        return error_invalid(error, "write a path that begins with a slash, such as /research");
    query->consumer = (struct slice){text.data, text.size - slice_ends_with(text, "/")};
    return true;
}

static bool read_after(struct usage_query *query, struct slice text, struct error *error)
{
    return (units_parse_integer(slice_cut(&text, '.'), 0, INT64_MAX, &query->after_job, error) &&
            units_parse_integer(text, 0, INT64_MAX, &query->after_attempt, error)) ||
           error_invalid(error, "write the JOB.ATTEMPT that the last page ended with, such as 7.1");
}

static bool read_parameter(struct usage_query *query, struct slice key, struct slice text,
                           int64_t now_ms, struct error *error)
{
    int64_t other;
    if (slice_is(key, "by"))
        return read_by(query, text, error);
    if (slice_is(key, "since"))
        return read_days(text, now_ms, &query->first_day, &other, error);
    if (slice_is(key, "until"))
        return read_days(text, now_ms, &other, &query->last_day, error);
    if (slice_is(key, "consumer"))
        return read_consumer(query, text, error);
    if (slice_is(key, "after"))
        return read_after(query, text, error);
    if (slice_is(key, "limit"))
        return units_parse_integer(text, 1, QUERY_MAX_LIMIT, &query->limit, error);
    return error_invalid(error, "there is no such parameter");
}

bool usage_query_read(struct usage_query *query, struct slice params, int64_t now_ms,
                      struct error *error)
{
    *query = (struct usage_query){.last_day = CALENDAR_LAST_DAY, .limit = QUERY_USUAL_LIMIT};
    struct slice rest = msgpack_items(params);
    for (struct slice key, value; msgpack_take(&rest, &key) && msgpack_take(&rest, &value);) {
        bool ok = (msgpack_is(value, MSGPACK_STRING) || error_invalid(error, "write a string")) &&
                  read_parameter(query, msgpack_bytes(key), msgpack_bytes(value), now_ms, error);
        if (!ok)
            return error_prefix(error, "%s", TEXT_SHOWN(msgpack_bytes(key)));
    }
    if (query->first_day > query->last_day)
        return error_invalid(error, "since is after until; exchange them");
    return query->dimension_count || read_by(query, SLICE("consumer"), error);
}

bool usage_query_selects(const struct usage_query *query, const struct payer *payer)
{
    struct slice path = slice_of(payer->consumer);
    size_t size = query->consumer.size;
    return path.size >= size && slice_equal((struct slice){path.data, size}, query->consumer) &&
           (path.size == size || path.data[size] == '/');
}

struct slice dimension_of(const struct dimension *dimension, const struct payer *payer)
{
    switch (dimension->kind) {
    case DIMENSION_CONSUMER:
        return slice_of(payer->consumer);
    case DIMENSION_USER:
        return slice_of(payer->user);
    case DIMENSION_GROUP:
        return slice_of(payer->group);
    case DIMENSION_MODEL:
        return slice_of(payer->model);
    default:
        return labels_get(payer->labels, dimension->label);
    }
}
