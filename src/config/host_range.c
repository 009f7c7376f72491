#include "config/host_range.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/buffer.h"
#include "base/text.h"

enum {
    LONGEST_NUMBER = 18,
    LONGEST_SPAN = 64,
    MOST_BRACKETS = 8,
};

struct span {
    uint64_t first, last;
    int width; /* to pad to with zeros */
};

struct expansion {
    struct buffer name;
    bool (*take)(void *context, struct slice name);
    void *context;
};

static bool parse_number(struct slice text, uint64_t *number)
{
    *number = 0;
    for (size_t i = 0; i < text.size && i < LONGEST_NUMBER; i++) {
        if (!isdigit((unsigned char)text.data[i]))
            return false;
        *number = *number * 10 + (uint64_t)(text.data[i] - '0');
    }
    return text.size > 0 && text.size <= LONGEST_NUMBER;
}

static bool parse_span(struct slice text, struct span *span, struct error *error)
{
    if (text.size > LONGEST_SPAN)
        return error_invalid(error, "a range is too long; write it like [1-8] or [01-03,07]");
    struct slice rest = text;
    struct slice first = slice_cut(&rest, '-');
    struct slice last = slice_trim(first.size == text.size ? first : rest);
    first = slice_trim(first);
    if (!parse_number(first, &span->first) || !parse_number(last, &span->last))
        return error_invalid(error, "'%s' is not a range; write it like [1-8] or [01-03,07]",
                             TEXT_SHOWN(text));
    if (span->first > span->last)
        return error_invalid(error, "'%s' runs backwards; put the lower number first",
                             TEXT_SHOWN(text));
    span->width = (int)first.size;
    if (last.size < first.size || (last.size > first.size && last.data[0] == '0'))
        return error_invalid(error, "'%s' is padded unevenly; give both ends the same width",
                             TEXT_SHOWN(text));
    return true;
}

/* Cuts at the first comma that is outside brackets. */
static struct slice next_pattern(struct slice *rest)
{
    size_t end = 0;
    for (bool inside = false; end < rest->size && (inside || rest->data[end] != ','); end++)
        inside = rest->data[end] == '[' || (inside && rest->data[end] != ']');
    struct slice pattern = slice_trim((struct slice){rest->data, end});
    *rest = slice_skip(*rest, end + (end < rest->size));
    return pattern;
}

static uint64_t capped(uint64_t count)
{
    return count < UINT32_MAX ? count : UINT32_MAX;
}

static bool count_pattern(struct slice rest, uint64_t *count, struct error *error)
{
    *count = 1;
    for (size_t brackets = 0; rest.size && memchr(rest.data, '[', rest.size); brackets++) {
        slice_cut(&rest, '[');
        if (!rest.size || !memchr(rest.data, ']', rest.size))
            return error_invalid(error, "a '[' is not closed; write it like n[1-8]");
        if (brackets == MOST_BRACKETS)
            return error_invalid(error, "a name may hold at most %d ranges", MOST_BRACKETS);
        struct slice list = slice_cut(&rest, ']');
        uint64_t numbers = 0;
        do {
            struct span span;
            if (!parse_span(slice_cut(&list, ','), &span, error))
                return false;
            numbers = capped(numbers + (span.last - span.first + 1));
        } while (list.size);
        *count = capped(*count * numbers);
    }
    return true;
}

bool host_range_count(struct slice pattern, uint64_t *count, struct error *error)
{
    *count = 0;
    do {
        uint64_t more;
        if (!count_pattern(next_pattern(&pattern), &more, error))
            return false;
        *count = capped(*count + more);
    } while (pattern.size);
    return true;
}

/* Adds the rest of a pattern to the name so far. */
static bool expand(struct expansion *expansion, struct slice rest)
{
    buffer_append_slice(&expansion->name, slice_cut(&rest, '['));
    if (rest.size == 0)
        return expansion->take(expansion->context, buffer_slice(&expansion->name));
    size_t prefix = expansion->name.size;
    for (struct slice list = slice_cut(&rest, ']'); list.size;) {
        struct span span;
        struct error impossible;
        if (!parse_span(slice_cut(&list, ','), &span, &impossible))
            return false;
        for (uint64_t number = span.first; number <= span.last; number++) {
            expansion->name.size = prefix;
            buffer_printf(&expansion->name, "%0*" PRIu64, span.width, number);
            if (!expand(expansion, rest))
                return false;
        }
    }
    return true;
}

bool host_range_expand(struct slice pattern, bool (*take)(void *context, struct slice name),
                       void *context)
{
    struct expansion expansion = {.take = take, .context = context};
    bool ok;
    do {
        expansion.name.size = 0;
        ok = expand(&expansion, next_pattern(&pattern));
    } while (ok && pattern.size);
    buffer_free(&expansion.name);
    return ok;
}

/* The last star takes one more character whenever what follows it fails. */
static bool matches(struct slice glob, struct slice name)
{
    size_t at = 0, star = SIZE_MAX, taken = 0;
    for (size_t i = 0; i < name.size;) {
        if (at < glob.size && glob.data[at] == '*') {
            star = ++at;
            taken = i;
        } else if (at < glob.size && glob.data[at] == name.data[i]) {
            at++, i++;
        } else if (star == SIZE_MAX) {
            return false;
        } else {
            at = star;
            i = ++taken;
        }
    }
    while (at < glob.size && glob.data[at] == '*')
        at++;
    return at == glob.size;
}

static bool differs(void *name, struct slice glob)
{
    return !matches(glob, *(struct slice *)name);
}

bool host_range_holds(struct slice pattern, struct slice name)
{
    return !host_range_expand(pattern, differs, &name);
}
