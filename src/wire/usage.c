/* The key is searched for as plain text. A model cannot forge it, since within a JSON string its
 * quotes would be escaped. */
#include "wire/usage.h"

#include "base/units.h"
#include "wire/json_scan.h"

#define USAGE_KEY "\"usage\""
#define EVENT_MARK "data:"

enum {
    MAX_USAGE_BYTES = 2048
};

static const char *find(struct slice text, struct slice wanted)
{
    return text.size ? memmem(text.data, text.size, wanted.data, wanted.size) : NULL;
}

/* Engines write whole events, and the count is only for an estimate, so it minds no splits. */
static uint64_t count_events(struct slice piece)
{
    uint64_t count = 0;
    while (piece.size) {
        struct slice line = slice_cut(&piece, '\n');
        count +=
            slice_starts_with(line, EVENT_MARK) && !slice_starts_with(line, EVENT_MARK " [DONE]");
    }
    return count;
}

static void raise_to(uint64_t *count, double number)
{
    if (number > (double)*count && number < 1e12)
        *count = (uint64_t)number;
}

static void read_object(struct usage *usage, struct slice object)
{
    struct json_scan scan;
    struct json_member member;
    double input = 0;
    double total = 0;
    json_scan_open(&scan, object, json_kernel_best());
    while (json_scan_next(&scan, &member)) {
        double number;
        if (!units_parse_number(member.value, &number))
            continue;
        /* Anthropic's cached tokens come beside `input_tokens`, under names that end the same. */
        if (slice_is(member.key, "\"prompt_tokens\"") ||
            slice_ends_with(member.key, "input_tokens\""))
            input += number;
        else if (slice_is(member.key, "\"completion_tokens\"") ||
                 slice_is(member.key, "\"output_tokens\""))
            raise_to(&usage->output_tokens, number);
        else if (slice_is(member.key, "\"total_tokens\"")) /* all that a rerank states */
            total = number;
        else
            continue;
        usage->is_stated = true;
    }
    raise_to(&usage->input_tokens, input > 0 ? input : total - (double)usage->output_tokens);
}

/* `text` follows the key. False if it ends too soon to tell. An object leaves the rest in *after.
 */
static bool read_value(struct usage *usage, struct slice text, struct slice *after)
{
    size_t start = 0;
    while (start < text.size && text.data[start] && strchr(": \t\r\n", text.data[start]))
        start++;
    if (start < text.size && text.data[start] != '{')
        return true;
    for (size_t i = start, depth = 0; i < text.size && i < MAX_USAGE_BYTES; i++) {
        depth += text.data[i] == '{';
        if (text.data[i] == '}' && --depth == 0) {
            read_object(usage, (struct slice){text.data + start, i + 1 - start});
            *after = slice_skip(text, i + 1);
            return true;
        }
    }
    return text.size >= MAX_USAGE_BYTES;
}

/* The longest end of `text` that could be the start of `word`. */
static struct slice possible_start(struct slice text, struct slice word)
{
    for (size_t size = word.size - 1 < text.size ? word.size - 1 : text.size; size; size--) {
        const char *end = text.data + text.size - size;
        if (end[0] == word.data[0] && memcmp(end, word.data, size) == 0)
            return (struct slice){end, size};
    }
    return (struct slice){0};
}

/* Returns the end of `text` that must be seen again with what follows. */
static struct slice read_text(struct usage *usage, struct slice text)
{
    struct slice after = {0};
    const char *key;
    while ((key = find(text, SLICE(USAGE_KEY)))) {
        text = slice_skip(text, (size_t)(key - text.data));
        if (!read_value(usage, slice_skip(text, strlen(USAGE_KEY)), &after))
            break;
        text = slice_skip(text, strlen(USAGE_KEY));
    }
    if (after.data && usage->is_stated)
        usage->unstated_events = count_events(after);
    return key ? text : possible_start(text, SLICE(USAGE_KEY));
}

void usage_read(struct usage *usage, struct slice piece)
{
    struct buffer *carried = &usage->carried;
    uint64_t events = count_events(piece);
    usage->events += events;
    usage->unstated_events += events;
    if (!carried->size) {
        buffer_append_slice(carried, read_text(usage, piece));
        return;
    }
    buffer_append_slice(carried, piece);
    buffer_consume(carried, carried->size - read_text(usage, buffer_slice(carried)).size);
    if (!carried->size)
        buffer_free(carried);
}

void usage_free(struct usage *usage)
{
    buffer_free(&usage->carried);
}

size_t usage_event_size(struct slice text)
{
    for (struct slice rest = text; slice_holds(rest, '\n');) {
        struct slice line = slice_cut(&rest, '\n');
        if (line.size == 0 || slice_is(line, "\r"))
            return text.size - rest.size;
    }
    return 0;
}

bool usage_is_extra_event(struct slice event)
{
    bool has_no_choices =
        find(event, SLICE("\"choices\":[]")) || find(event, SLICE("\"choices\": []"));
    return has_no_choices &&
           (find(event, SLICE("\"usage\":{")) || find(event, SLICE("\"usage\": {")));
}
