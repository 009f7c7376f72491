/* The `plans` section: policies for some hours of the week. */
#include "base/text.h"
#include "base/units.h"
#include "config/sections.h"

enum {
    ALL_DAYS = 0x7F,
    MINUTE_MS = 60000,
};

struct statement {
    unsigned days;
    int64_t from_ms, to_ms;
    const struct yaml_node *consumers;
};

bool plans_parse_day(struct slice text, int *day, struct error *error)
{
    static const char *const names[] = {"monday", "tuesday",  "wednesday", "thursday",
                                        "friday", "saturday", "sunday"};
    text = slice_trim(text);
    for (*day = 0; *day < 7; ++*day) {
        const char *name = names[*day];
        if (slice_is_any_case(text, name) ||
            slice_is_any_case(text, (char[]){name[0], name[1], name[2], 0}))
            return true;
    }
    return error_invalid(error, "'%s' is not a day; write it like mon, or a range like mon-fri",
                         TEXT_SHOWN(text));
}

bool plans_parse_time(struct slice text, int64_t *ms, struct error *error)
{
    struct slice minutes = slice_trim(text);
    struct slice hours = slice_cut(&minutes, ':');
    int64_t hour, minute;
    if (minutes.size != 2 || !units_parse_integer(hours, 0, 24, &hour, error) ||
        !units_parse_integer(minutes, 0, hour < 24 ? 59 : 0, &minute, error))
        return error_invalid(error, "'%s' is not a time of day; write it like 08:00 or 20:30",
                             TEXT_SHOWN(text));
    *ms = (hour * 60 + minute) * MINUTE_MS;
    return true;
}

static bool read_day_ranges(struct reader *reader, const struct yaml_node *node, void *target)
{
    const char *text;
    if (!reader_text(reader, node, &text))
        return false;
    struct slice rest = slice_of(text);
    do {
        struct slice last = slice_cut(&rest, ',');
        bool is_range = slice_holds(last, '-');
        struct slice first = slice_cut(&last, '-');
        int day, end;
        if (!plans_parse_day(first, &day, reader->error) ||
            !plans_parse_day(is_range ? last : first, &end, reader->error))
            return reader_blame(reader, node);
        for (; *(unsigned *)target |= 1U << day, day != end;)
            day = (day + 1) % 7;
    } while (rest.size);
    return true;
}

static bool read_days(struct reader *reader, const struct yaml_node *node, void *target)
{
    *(unsigned *)target = 0;
    return reader_items(reader, node, read_day_ranges, target) &&
           (*(unsigned *)target ||
            reader_fail(reader, node, "name a day, or leave it out for all"));
}

static bool read_time(struct reader *reader, const struct yaml_node *node, void *target)
{
    const char *text;
    return reader_text(reader, node, &text) &&
           (plans_parse_time(slice_of(text), target, reader->error) || reader_blame(reader, node));
}

static bool read_plan(struct reader *reader, const struct yaml_pair *pair, void *unused)
{
    static const struct field fields[] = {
        {"days", read_days, offsetof(struct statement, days)},
        {"from", read_time, offsetof(struct statement, from_ms)},
        {"to", read_time, offsetof(struct statement, to_ms)},
        {"consumers", reader_node, offsetof(struct statement, consumers), .required = true},
        {NULL},
    };
    (void)unused;
    struct governance *governance = &reader->config->governance;
    struct statement statement = {ALL_DAYS, 0, PLAN_DAY_MS};
    if (!reader_check_name(yaml_slice(pair->key), "._-", reader->error))
        return reader_blame(reader, pair->key);
    if (governance->plans.count == PLAN_MAX_COUNT)
        return reader_fail(reader, pair->key, "the limit is %d plans", PLAN_MAX_COUNT);
    if (!reader_fields(reader, pair->value, fields, &statement))
        return false;
    int64_t length_ms = statement.to_ms - statement.from_ms;
    ARRAY_PUSH(&governance->plans,
               (struct plan){reader_keep(reader, pair->key->text), statement.days,
                             statement.from_ms, length_ms + (length_ms > 0 ? 0 : PLAN_DAY_MS)});
    reader->key = "consumers";
    return consumers_read_under(reader, statement.consumers, (uint32_t)governance->plans.count - 1);
}

bool plans_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_pairs(reader, node, read_plan, target);
}
