/* Numbers with units and comparisons. What is formatted reads back as exactly the same number. */
#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "base/units.h"
#include "request/spec_value.h"

enum {
    MAX_COUNT = 1000000
};

struct step {
    const char *name;
    int64_t size;
};

static const struct {
    const char *sign;
    enum comparison comparison;
} signs[] = {
    {">=", COMPARE_AT_LEAST}, {"<=", COMPARE_AT_MOST},      {">", COMPARE_ABOVE},
    {"<", COMPARE_BELOW},     {"\u2265", COMPARE_AT_LEAST}, {"\u2264", COMPARE_AT_MOST},
};

static enum comparison take_comparison(struct slice *text, enum comparison plain)
{
    *text = slice_trim(*text);
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        if (slice_starts_with(*text, signs[i].sign)) {
            *text = slice_trim(slice_skip(*text, strlen(signs[i].sign)));
            return signs[i].comparison;
        }
    }
    return plain;
}

bool spec_strip_at_least(struct slice *text, struct error *error)
{
    return take_comparison(text, COMPARE_AT_LEAST) == COMPARE_AT_LEAST ||
           error_invalid(error, "this is an amount, not a comparison; write %s alone",
                         TEXT_SHOWN(*text));
}

static struct slice without_ending(struct slice text, const char *ending)
{
    size_t size = strlen(ending);
    if (text.size > size && slice_is_any_case(slice_skip(text, text.size - size), ending))
        text.size -= size;
    return slice_trim(text);
}

static bool is_money(const struct spec_field *field)
{
    return slice_is(slice_of(field->unit), "$");
}

static enum comparison plain_comparison(const struct spec_field *field)
{
    return field->type == SPEC_AT_MOST ? COMPARE_AT_MOST : COMPARE_AT_LEAST;
}

static bool parse_bound(const struct spec_field *field, struct slice text, struct bound *target,
                        struct error *error)
{
    static const char *const price_endings[] = {"/h", "/hr", "/hour", "USD"};
    struct bound bound = {take_comparison(&text, plain_comparison(field))};
    for (size_t i = 0; is_money(field) && i < COUNT_OF(price_endings); i++)
        text = without_ending(text, price_endings[i]);
    const char *fault = NULL;
    if (field->unit && !is_money(field) && units_parse_number(text, &bound.number))
        fault = "needs a unit";
    else if (!units_parse_in(text, field->unit, &bound.number, error))
        fault = strstr(error->message, "wrong unit") ? "has the wrong unit" : "is not an amount";
    else if (signbit(bound.number))
        fault = "is negative";
    if (fault)
        return error_invalid(error, "'%s' %s; write it like \"%s\"", TEXT_SHOWN(text), fault,
                             field->example);
    bool is_floor = bound.comparison == COMPARE_ABOVE || bound.comparison == COMPARE_AT_LEAST;
    if (field->type == SPEC_AT_MOST && is_floor)
        return error_invalid(error, "this is an upper limit; write \"<%s\"", TEXT_SHOWN(text));
    if (bound.comparison == COMPARE_BELOW && bound.number == 0)
        return error_invalid(error, "nothing is below 0; write it like \"%s\"", field->example);
    *target = bound;
    return true;
}

static bool parse_percent(struct slice text, double *target, struct error *error)
{
    double number;
    if (!units_parse_in(text, "%", &number, error) || number <= 1 || number >= 100)
        return error_invalid(error,
                             "'%s' is not a percentage above 1 and below 100; write it like 99.9",
                             TEXT_SHOWN(text));
    *target = number;
    return true;
}

bool spec_amount_parse(const struct spec_field *field, struct slice text, void *member,
                       struct error *error)
{
    if (field->type == SPEC_AT_LEAST || field->type == SPEC_AT_MOST)
        return parse_bound(field, text, member, error);
    if (field->type != SPEC_DURATION && !spec_strip_at_least(&text, error))
        return false;
    if (field->type == SPEC_PERCENT)
        return parse_percent(text, member, error);
    if (field->type == SPEC_COUNT)
        return units_parse_integer(text, 1, MAX_COUNT, member, error);
    return (field->type == SPEC_SIZE ? units_parse_size : units_parse_duration)(text, member,
                                                                                error) &&
           (*(int64_t *)member > 0 || error_invalid(error, "it must be above 0, or left out"));
}

/* The last step is 1. */
static void format_whole(int64_t amount, const struct step *step, struct buffer *out)
{
    while (step->size > 1 && (amount == 0 || amount % step->size))
        step++;
    buffer_printf(out, "%" PRId64 "%s", amount / step->size, step->name);
}

void spec_format_size(int64_t bytes, struct buffer *out)
{
    static const struct step steps[] = {
        {"TiB", INT64_C(1) << 40}, {"TB", 1000000000000}, {"GiB", 1 << 30}, {"GB", 1000000000},
        {"MiB", 1 << 20},          {"MB", 1000000},       {"KiB", 1 << 10}, {"B", 1},
    };
    format_whole(bytes, steps, out);
}

void spec_format_duration(int64_t ms, struct buffer *out)
{
    static const struct step steps[] = {
        {"d", 86400000}, {"h", 3600000}, {"m", 60000}, {"s", 1000}, {"ms", 1}};
    format_whole(ms, steps, out);
}

void spec_format_number(double number, struct buffer *out)
{
    char *brief = text_format("%.15g", number);
    buffer_printf(out, "%.*g", strtod(brief, NULL) == number ? 15 : 17, number);
    free(brief);
}

static void format_bound(const struct spec_field *field, struct bound bound, struct buffer *out)
{
    size_t sign = 0;
    while (signs[sign].comparison != bound.comparison)
        sign++;
    if (bound.comparison != plain_comparison(field))
        buffer_append_text(out, signs[sign].sign);
    double bytes = bound.number * units_size_of(field->unit);
    if (bytes >= 1 && bytes < 1e15 && bytes == floor(bytes)) {
        spec_format_size((int64_t)bytes, out);
        return;
    }
    buffer_append_text(out, is_money(field) ? "$" : "");
    spec_format_number(bound.number, out);
    buffer_append_text(out, field->unit && !is_money(field) ? field->unit : "");
}

void spec_amount_format(const struct spec_field *field, const void *member, struct buffer *out)
{
    if (field->type == SPEC_COUNT)
        buffer_printf(out, "%" PRId64, *(const int64_t *)member);
    else if (field->type == SPEC_SIZE)
        spec_format_size(*(const int64_t *)member, out);
    else if (field->type == SPEC_DURATION)
        spec_format_duration(*(const int64_t *)member, out);
    else if (field->type == SPEC_PERCENT)
        spec_format_number(*(const double *)member, out);
    else
        format_bound(field, *(const struct bound *)member, out);
}
