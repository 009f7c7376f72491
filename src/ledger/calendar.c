#include "ledger/calendar.h"

#include <ctype.h>

enum {
    FIRST_YEAR = 1970,
    FIRST_WEEKDAY = 3, /* day 0 was a Thursday */
};

struct date {
    int year;
    int month; /* these two from 1 */
    int day;
};

static int leap_years_before(int year)
{
    return (year - 1) / 4 - (year - 1) / 100 + (year - 1) / 400;
}

/* Month 13 is the next January. */
static int64_t month_start(int year, int month)
{
    static const int days_before[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    return INT64_C(365) * (year - FIRST_YEAR) + leap_years_before(year + (month > 2)) -
           leap_years_before(FIRST_YEAR) + days_before[month - 1];
}

static struct date date_of(int64_t day)
{
    struct date date = {FIRST_YEAR + (int)(day / 365), 12};
    while (month_start(date.year, 1) > day)
        date.year--;
    while (date.month > 1 && month_start(date.year, date.month) > day)
        date.month--;
    date.day = (int)(day - month_start(date.year, date.month)) + 1;
    return date;
}

int64_t calendar_period_start(enum period period, int64_t day)
{
    if (period == PERIOD_MONTH)
        return day - (date_of(day).day - 1);
    return period == PERIOD_WEEK ? day - (day + FIRST_WEEKDAY) % 7 : day;
}

void calendar_format(struct buffer *out, enum period period, int64_t day)
{
    struct date date = date_of(day);
    buffer_printf(out, "%04d-%02d", date.year, date.month);
    if (period != PERIOD_MONTH)
        buffer_printf(out, "-%02d", date.day);
}

void calendar_format_time(struct buffer *out, int64_t at_ms)
{
    int ms = (int)(at_ms % CALENDAR_DAY_MS);
    calendar_format(out, PERIOD_DAY, calendar_day(at_ms));
    buffer_printf(out, "T%02d:%02d:%02d.%03dZ", ms / 3600000, ms / 60000 % 60, ms / 1000 % 60,
                  ms % 1000);
}

/* 0 unless it is exactly that many digits. */
static int number_of(struct slice text, size_t digits)
{
    int number = 0;
    for (size_t i = 0; i < digits; i++) {
        if (text.size != digits || !isdigit((unsigned char)text.data[i]))
            return 0;
        number = 10 * number + (text.data[i] - '0');
    }
    return number;
}

bool calendar_parse(struct slice text, int64_t *first, int64_t *last)
{
    bool is_month = text.size == sizeof("2026-12") - 1;
    int year = number_of(slice_cut(&text, '-'), 4);
    int month = number_of(slice_cut(&text, '-'), 2);
    if (year < FIRST_YEAR || month < 1 || month > 12)
        return false;
    *first = month_start(year, month);
    *last = month_start(year, month + 1) - 1;
    if (is_month)
        return true;
    int day = number_of(text, 2);
    if (day < 1 || *first + day - 1 > *last)
        return false;
    *first = *last = *first + day - 1;
    return true;
}
