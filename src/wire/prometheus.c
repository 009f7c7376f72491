#include "wire/prometheus.h"

#include <math.h>
#include <stdint.h>

#include "base/units.h"

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r';
}

static bool is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

static bool is_name_byte(char byte)
{
    return (byte >= 'a' && byte <= 'z') || byte == '_' || (byte >= 'A' && byte <= 'Z') ||
           is_digit(byte) || byte == ':';
}

static struct slice take(struct slice *text, size_t size)
{
    struct slice front = {text->data, size};
    *text = slice_skip(*text, size);
    return front;
}

static void skip_blanks(struct slice *text)
{
    while (text->size && is_blank(text->data[0]))
        take(text, 1);
}

static bool take_byte(struct slice *text, char byte)
{
    skip_blanks(text);
    if (!text->size || text->data[0] != byte)
        return false;
    take(text, 1);
    return true;
}

static struct slice take_word(struct slice *text)
{
    skip_blanks(text);
    size_t size = 0;
    while (size < text->size && !is_blank(text->data[size]))
        size++;
    return take(text, size);
}

struct slice prometheus_take_name(struct slice *text)
{
    skip_blanks(text);
    size_t size = 0;
    while (size < text->size && is_name_byte(text->data[size]))
        size++;
    return take(text, size && is_digit(text->data[0]) ? 0 : size);
}

/* Takes what precedes the closing quote, and that quote. */
static bool take_quoted(struct slice *text, struct slice *value)
{
    for (size_t size = 0; size < text->size; size++) {
        const char *quote = memchr(text->data + size, '"', text->size - size);
        if (!quote)
            break;
        size = (size_t)(quote - text->data);
        size_t backslashes = 0;
        while (backslashes < size && text->data[size - backslashes - 1] == '\\')
            backslashes++;
        if (backslashes % 2 == 0) {
            *value = take(text, size);
            take(text, 1);
            return true;
        }
    }
    return false;
}

bool prometheus_next_label(struct slice *labels, struct prometheus_label *label)
{
    struct slice rest = *labels;
    label->name = prometheus_take_name(&rest);
    if (!label->name.size || !take_byte(&rest, '=') || !take_byte(&rest, '"') ||
        !take_quoted(&rest, &label->value))
        return false;
    if (!take_byte(&rest, ',') && rest.size && rest.data[0] != '}')
        return false;
    *labels = rest;
    return true;
}

bool prometheus_take_labels(struct slice *text, struct slice *labels)
{
    *labels = (struct slice){0};
    if (!take_byte(text, '{'))
        return true;
    struct slice inside = *text;
    struct prometheus_label label;
    while (prometheus_next_label(text, &label))
        continue;
    *labels = take(&inside, inside.size - text->size);
    return take_byte(text, '}');
}

struct slice prometheus_find_label(struct slice labels, struct slice name)
{
    struct prometheus_label label;
    while (prometheus_next_label(&labels, &label))
        if (slice_equal(label.name, name))
            return label.value;
    return (struct slice){0};
}

size_t prometheus_unescape(struct slice value, char *out)
{
    size_t size = 0;
    for (size_t i = 0; i < value.size; i++) {
        char byte = value.data[i];
        if (byte == '\\' && i + 1 < value.size) {
            char next = value.data[i + 1];
            if (next == 'n' || next == '\\' || next == '"') {
                byte = (char)(next == 'n' ? '\n' : next);
                i++;
            }
        }
        out[size++] = byte;
    }
    return size;
}

/* Nearly every number is a few digits with a point. Up to 15 of them, both the digits and their
 * power of ten are exact doubles, so one division rounds correctly. */
static bool parse_short_decimal(struct slice text, double *number)
{
    if (!text.size || text.size > 15 || !is_digit(text.data[0]))
        return false;
    int64_t digits = 0;
    int64_t divisor = 0; /* until the point */
    for (size_t i = 0; i < text.size; i++) {
        if (is_digit(text.data[i])) {
            digits = digits * 10 + (text.data[i] - '0');
            divisor *= 10;
        } else if (text.data[i] == '.' && !divisor) {
            divisor = 1;
        } else {
            return false;
        }
    }
    *number = (double)digits / (double)(divisor ? divisor : 1);
    return true;
}

bool prometheus_parse_number(struct slice text, double *number)
{
    if (parse_short_decimal(text, number))
        return true;
    bool negative = slice_starts_with(text, "-");
    struct slice word = slice_skip(text, negative || slice_starts_with(text, "+"));
    if (slice_is_any_case(word, "inf") || slice_is_any_case(word, "infinity"))
        *number = negative ? -INFINITY : INFINITY;
    else if (slice_is_any_case(word, "nan"))
        *number = NAN;
    else
        return units_parse_number(text, number);
    return true;
}

bool prometheus_sample(struct slice tail, struct prometheus_sample *sample)
{
    if (!tail.size || !(tail.data[0] == '{' || is_blank(tail.data[0])))
        return false;
    if (!prometheus_take_labels(&tail, &sample->labels) ||
        !prometheus_parse_number(take_word(&tail), &sample->value))
        return false;
    struct slice word = take_word(&tail);
    double timestamp;
    if (word.size && units_parse_number(word, &timestamp))
        word = take_word(&tail);
    return !word.size || slice_is(word, "#");
}

/* A histogram repeats one name on dozens of lines, and comparing is faster than scanning. */
static bool repeats(struct slice line, struct slice name)
{
    return name.size && line.size > name.size && !is_name_byte(line.data[name.size]) &&
           memcmp(line.data, name.data, name.size) == 0;
}

bool prometheus_next(struct prometheus_page *page)
{
    while (page->rest.size) {
        struct slice line = slice_cut(&page->rest, '\n');
        if (repeats(line, page->name)) {
            page->tail = slice_skip(line, page->name.size);
            return true;
        }
        if (slice_starts_with(line, "\xef\xbb\xbf"))
            take(&line, 3);
        if (slice_starts_with(line, "# EOF") && slice_is(slice_trim(line), "# EOF"))
            break;
        page->name = prometheus_take_name(&line);
        page->tail = line;
        if (page->name.size)
            return true;
    }
    page->rest = (struct slice){0};
    return false;
}
