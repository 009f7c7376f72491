#include "base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/memory.h"

/* Far below INT64_MAX, so that sums of many amounts cannot overflow. */
#define LARGEST_MILLI 1e12
#define LARGEST_BYTES 0x1p60
#define LONGEST_MS 1e13

enum dimension {
    DIMENSION_NONE,
    DIMENSION_COUNT,
    DIMENSION_SIZE,
    DIMENSION_RATE,
    DIMENSION_TIME,
    DIMENSION_POWER,
    DIMENSION_FREQUENCY,
};

struct unit {
    const char *name;
    enum dimension dimension;
    double factor; /* in bytes, bytes a second, milliseconds, watts or hertz */
};

#define SIZE_UNITS(letter, decimal, binary)                                                        \
    {letter "B", DIMENSION_SIZE, decimal}, {letter, DIMENSION_SIZE, binary},                       \
        {letter "i", DIMENSION_SIZE, binary}, {letter "iB", DIMENSION_SIZE, binary},               \
        {letter "B/s", DIMENSION_RATE, decimal}, {letter "iB/s", DIMENSION_RATE, binary},          \
        {letter "bps", DIMENSION_RATE, (decimal) / 8}, {letter "Bps", DIMENSION_RATE, decimal},    \
        {letter "b/s", DIMENSION_RATE, (decimal) / 8},                                             \
    {                                                                                              \
        letter "bit/s", DIMENSION_RATE, (decimal) / 8                                              \
    }

static const struct unit units[] = {
    {"B", DIMENSION_SIZE, 1},          {"bytes", DIMENSION_SIZE, 1},
    {"B/s", DIMENSION_RATE, 1},        SIZE_UNITS("K", 1e3, 0x1p10),
    SIZE_UNITS("M", 1e6, 0x1p20),      SIZE_UNITS("G", 1e9, 0x1p30),
    SIZE_UNITS("T", 1e12, 0x1p40),     SIZE_UNITS("P", 1e15, 0x1p50),
    {"us", DIMENSION_TIME, 1e-3},      {"µs", DIMENSION_TIME, 1e-3},
    {"ms", DIMENSION_TIME, 1},         {"s", DIMENSION_TIME, 1e3},
    {"sec", DIMENSION_TIME, 1e3},      {"m", DIMENSION_TIME, 60e3},
    {"min", DIMENSION_TIME, 60e3},     {"h", DIMENSION_TIME, 3600e3},
    {"d", DIMENSION_TIME, 86400e3},    {"W", DIMENSION_POWER, 1},
    {"kW", DIMENSION_POWER, 1e3},      {"Hz", DIMENSION_FREQUENCY, 1},
    {"kHz", DIMENSION_FREQUENCY, 1e3}, {"MHz", DIMENSION_FREQUENCY, 1e6},
    {"GHz", DIMENSION_FREQUENCY, 1e9}, {"k", DIMENSION_COUNT, 1e3},
    {"M", DIMENSION_COUNT, 1e6},
};

/* An exact spelling wins, so that Gb/s is bits; otherwise the first in any case. */
static const struct unit *find_unit(struct slice name, enum dimension dimension)
{
    const struct unit *found = NULL;
    for (const struct unit *unit = units; unit < units + COUNT_OF(units); unit++) {
        if (dimension != DIMENSION_NONE && unit->dimension != dimension)
            continue;
        if (slice_is(name, unit->name))
            return unit;
        /* Where Kubernetes means a thousandth by "m", it must not count a million. */
        bool is_milli = unit->dimension == DIMENSION_COUNT && slice_is(name, "m");
        if (!found && !is_milli && slice_is_any_case(name, unit->name))
            found = unit;
    }
    return found;
}

static size_t skip_digits(struct slice text, size_t at)
{
    while (at < text.size && isdigit((unsigned char)text.data[at]))
        at++;
    return at;
}

static bool is_one_of(struct slice text, size_t at, char a, char b)
{
    return at < text.size && (text.data[at] == a || text.data[at] == b);
}

/* Takes the number that *text starts with, and leaves the rest, trimmed. */
static bool take_number(struct slice *text, double *number)
{
    struct slice rest = slice_trim(*text);
    size_t start = is_one_of(rest, 0, '-', '+');
    size_t end = skip_digits(rest, start);
    bool point = is_one_of(rest, end, '.', '.');
    if (point)
        end = skip_digits(rest, end + 1);
    if (end == start + point)
        return false;
    if (is_one_of(rest, end, 'e', 'E')) {
        size_t exponent = end + 1 + is_one_of(rest, end + 1, '-', '+');
        if (skip_digits(rest, exponent) > exponent)
            end = skip_digits(rest, exponent);
    }
    char digits[400];
    if (end >= sizeof(digits))
        return false;
    memcpy(digits, rest.data, end);
    digits[end] = '\0';
    *number = strtod(digits, NULL);
    *text = slice_trim(slice_skip(rest, end));
    return isfinite(*number);
}

/* Keeps a long text from crowding the fix out of a message. */
static bool refuse(struct error *error, struct slice text, const char *fault)
{
    size_t shown = text.size < 60 ? text.size : 60;
    return error_invalid(error, "'%.*s%s' %s", (int)shown, shown ? text.data : "",
                         shown < text.size ? "..." : "", fault);
}

bool units_parse_number(struct slice text, double *number)
{
    return take_number(&text, number) && text.size == 0;
}

bool units_parse_integer(struct slice text, int64_t least, int64_t most, int64_t *integer,
                         struct error *error)
{
    double number;
    if (!units_parse_number(text, &number) || number != floor(number) || fabs(number) > 0x1p53 ||
        (int64_t)number < least || (int64_t)number > most) {
        refuse(error, text, "is not a whole number");
        error_append(error, " from %" PRId64 " to %" PRId64, least, most);
        return false;
    }
    *integer = (int64_t)number;
    return true;
}

bool units_parse_milli(struct slice text, int64_t *milli, struct error *error)
{
    double number;
    if (!units_parse_in(text, NULL, &number, error) || number < 0)
        return refuse(error, text, "is not an amount; write a number such as 2 or 0.25");
    if (number * 1000 > LARGEST_MILLI)
        return refuse(error, text, "is too large; the most is a billion");
    *milli = llround(number * 1000);
    if (*milli == 0 && number > 0)
        return refuse(error, text, "is too small; the least is 0.001");
    return true;
}

bool units_parse_size(struct slice text, int64_t *bytes, struct error *error)
{
    struct slice rest = text;
    double number;
    if (!take_number(&rest, &number) || number < 0)
        return refuse(error, text, "is not a size; write it like 512MiB or 64GB");
    const struct unit *unit = find_unit(rest, DIMENSION_SIZE);
    if (!unit && rest.size)
        return refuse(error, text, "has no unit of size; use KB MB GB TB, or KiB MiB GiB TiB");
    if (!unit && number != 0)
        return refuse(error, text, "needs a unit, such as MiB or GiB");
    number *= unit ? unit->factor : 1;
    if (number > LARGEST_BYTES)
        return refuse(error, text, "is too large; the most is 1024PiB");
    *bytes = llround(number);
    return true;
}

/* Sums the parts of "1h30m". */
static bool add_times(struct slice rest, double *ms)
{
    *ms = 0;
    do {
        double number;
        if (!take_number(&rest, &number) || signbit(number))
            return false;
        struct slice name = {rest.data, 0};
        while (name.size < rest.size &&
               (isalpha((unsigned char)rest.data[name.size]) || rest.data[name.size] & 0x80))
            name.size++;
        const struct unit *unit = find_unit(name, DIMENSION_TIME);
        if (!unit)
            return false;
        *ms += number * unit->factor;
        rest = slice_trim(slice_skip(rest, name.size));
    } while (rest.size);
    return true;
}

bool units_parse_duration(struct slice text, int64_t *ms, struct error *error)
{
    double number;
    if (units_parse_number(text, &number)) {
        if (number != 0)
            return refuse(error, text, "needs a unit: ms, s, m, h or d");
    } else if (!add_times(text, &number)) {
        return refuse(error, text, "is not a duration; write it like 500ms, 90s, 1h30m or 7d");
    }
    if (number > LONGEST_MS)
        return refuse(error, text, "is too long; the most is 100000d");
    *ms = number > 0 && number < 1 ? 1 : llround(number);
    return true;
}

/* Scaling by a power of two is exact. Any other factor leaves noise past the 15th digit, by which
 * 2.01GHz would fall short of 2010MHz. */
static double without_noise(double scaled, double factor)
{
    int exponent;
    if (frexp(factor, &exponent) == 0.5)
        return scaled;
    char digits[32];
    snprintf(digits, sizeof(digits), "%.15g", scaled);
    return strtod(digits, NULL);
}

static double convert(double number, double from_factor, double to_factor)
{
    return without_noise(without_noise(number * from_factor, from_factor) / to_factor, to_factor);
}

bool units_parse_in(struct slice text, const char *unit, double *number, struct error *error)
{
    const struct unit *wanted = unit ? find_unit(slice_of(unit), DIMENSION_NONE) : NULL;
    struct slice rest = slice_trim(text);
    if (unit && unit[0] == '$' && slice_starts_with(rest, "$"))
        rest = slice_skip(rest, 1);
    if (!take_number(&rest, number))
        return refuse(error, text, "is not a number");
    if (rest.size == 0 || (unit && slice_is(rest, unit)))
        return true;
    const struct unit *given = find_unit(rest, wanted ? wanted->dimension : DIMENSION_COUNT);
    if (given) {
        *number = convert(*number, given->factor, wanted ? wanted->factor : 1);
    } else if (wanted && wanted->dimension == DIMENSION_TIME && add_times(text, number)) {
        *number = convert(*number, 1, wanted->factor);
    } else if (!unit || !slice_is_any_case(rest, unit)) {
        refuse(error, text, "has the wrong unit; write a plain number");
        if (unit)
            error_append(error, ", which counts in %s", unit);
        return false;
    }
    return isfinite(*number) || refuse(error, text, "is too large");
}

bool units_is_known(struct slice name)
{
    return find_unit(name, DIMENSION_NONE) != NULL;
}

double units_size_of(const char *unit)
{
    const struct unit *found = unit ? find_unit(slice_of(unit), DIMENSION_NONE) : NULL;
    return found && found->dimension == DIMENSION_SIZE ? found->factor : 0;
}

void units_format_size(struct buffer *out, int64_t bytes)
{
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    double number = (double)bytes;
    size_t name = 0;
    for (; fabs(number) >= 1024 && name + 1 < COUNT_OF(names); name++)
        number /= 1024;
    buffer_printf(out, "%g%s", round(number * 10) / 10, names[name]);
}

void units_format_duration(struct buffer *out, int64_t ms)
{
    static const struct {
        const char *name;
        int64_t ms;
    } steps[] = {{"d", 86400000}, {"h", 3600000}, {"m", 60000}, {"s", 1000}};
    if (ms > 0 && ms < 1000) {
        buffer_printf(out, "%" PRId64 "ms", ms);
        return;
    }
    for (size_t i = 0; i + 1 < COUNT_OF(steps); i++) {
        if (ms < steps[i].ms)
            continue;
        int64_t rest = ms % steps[i].ms / steps[i + 1].ms;
        buffer_printf(out, "%" PRId64 "%s", ms / steps[i].ms, steps[i].name);
        if (rest)
            buffer_printf(out, "%" PRId64 "%s", rest, steps[i + 1].name);
        return;
    }
    buffer_printf(out, "%gs", round((double)ms / 100) / 10);
}

void units_format_milli(struct buffer *out, int64_t milli)
{
    buffer_printf(out, "%.15g", (double)milli / 1000);
}
