/* Days in UTC, numbered from 1970-01-01, and the periods that they make up. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

#define CALENDAR_HOUR_MS (INT64_C(60) * 60 * 1000)
#define CALENDAR_DAY_MS (24 * CALENDAR_HOUR_MS)
#define CALENDAR_LAST_DAY INT64_C(2932896) /* 9999-12-31 */

enum period {
    PERIOD_DAY,
    PERIOD_WEEK, /* from Monday */
    PERIOD_MONTH,
};

/* Precondition: the time is not negative. */
static inline int64_t calendar_day(int64_t at_ms)
{
    return at_ms / CALENDAR_DAY_MS;
}

static inline int64_t calendar_next_midnight_ms(int64_t at_ms)
{
    return (calendar_day(at_ms) + 1) * CALENDAR_DAY_MS;
}

/* The first day of the period that holds a day. */
int64_t calendar_period_start(enum period period, int64_t day);

/* Appends "2026-12-21", or for a month "2026-12". */
void calendar_format(struct buffer *out, enum period period, int64_t day);

/* Appends "2026-12-21T08:30:00.250Z". */
void calendar_format_time(struct buffer *out, int64_t at_ms);

/* The first and last days of "2026-12-21" or "2026-12". False if there is no such date. */
bool calendar_parse(struct slice text, int64_t *first, int64_t *last);
