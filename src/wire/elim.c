#include "wire/elim.h"

#include <assert.h>

#include "base/text.h"

enum {
    SMALLEST_PAIR_SIZE = 4, /* " a 1" */
    EXCERPT_SIZE = 80,
};

void elim_parser_free(struct elim_parser *parser)
{
    buffer_free(&parser->text);
    ARRAY_FREE(&parser->words);
    *parser = (struct elim_parser){0};
}

static bool is_space(char byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static void keep(struct elim_parser *parser, char byte)
{
    *buffer_reserve(&parser->text, 1) = byte;
    parser->text.size++;
}

static enum elim_result refuse_size(struct error *error)
{
    error_invalid(error, "a record is larger than the limit of 1MiB; print several smaller ones");
    return ELIM_BAD;
}

/* What stands in place of a count is usually an error message, so its line is quoted. */
static enum elim_result refuse_count(struct elim_parser *parser, struct slice rest,
                                     struct error *error)
{
    buffer_append_slice(&parser->text, slice_cut(&rest, '\n'));
    struct slice line = slice_trim(buffer_slice(&parser->text));
    line.size = line.size < EXCERPT_SIZE ? line.size : EXCERPT_SIZE;
    struct buffer excerpt = {0};
    text_append_printable(&excerpt, line);
    error_invalid(error,
                  "it printed '%s' where a record should start with its number of pairs; "
                  "send messages to standard error",
                  buffer_text(&excerpt));
    buffer_free(&excerpt);
    return ELIM_BAD;
}

static enum elim_result expect_word(struct elim_parser *parser)
{
    bool complete = parser->words.count == 2 * parser->pair_count;
    parser->state = complete ? ELIM_BETWEEN_RECORDS : ELIM_BETWEEN_WORDS;
    return complete ? ELIM_RECORD : ELIM_MORE;
}

static enum elim_result end_word(struct elim_parser *parser, bool quoted)
{
    ARRAY_PUSH(&parser->words, (struct elim_word){(uint32_t)parser->text.size, quoted});
    return expect_word(parser);
}

static enum elim_result step_count(struct elim_parser *parser, struct slice input,
                                   struct error *error)
{
    char byte = input.data[0];
    if (is_space(byte)) {
        parser->text.size = 0;
        return expect_word(parser);
    }
    if (byte < '0' || byte > '9')
        return refuse_count(parser, input, error);
    keep(parser, byte);
    parser->pair_count = 10 * parser->pair_count + (size_t)(byte - '0');
    return parser->pair_count > ELIM_RECORD_LIMIT / SMALLEST_PAIR_SIZE ? refuse_size(error)
                                                                       : ELIM_MORE;
}

static enum elim_result step_quoted(struct elim_parser *parser, char byte, struct error *error)
{
    bool escaped = parser->state == ELIM_AFTER_BACKSLASH;
    parser->state = ELIM_IN_QUOTES;
    if (byte == '\n') {
        error_invalid(error, "a quoted value has no closing quote on its line");
        return ELIM_BAD;
    }
    if (escaped && byte != '"' && byte != '\\')
        keep(parser, '\\');
    if (!escaped && byte == '"')
        return end_word(parser, true);
    if (!escaped && byte == '\\')
        parser->state = ELIM_AFTER_BACKSLASH;
    else
        keep(parser, byte);
    return ELIM_MORE;
}

/* Handles the first byte of `input`. */
static enum elim_result step(struct elim_parser *parser, struct slice input, struct error *error)
{
    char byte = input.data[0];
    if (parser->state == ELIM_BETWEEN_RECORDS) {
        if (is_space(byte))
            return ELIM_MORE;
        parser->pair_count = parser->record_size = parser->text.size = parser->words.count = 0;
        parser->state = ELIM_IN_COUNT;
    }
    parser->record_size++;
    if (parser->state == ELIM_IN_WORD && is_space(byte))
        return end_word(parser, false);
    if (parser->record_size > ELIM_RECORD_LIMIT)
        return refuse_size(error);
    if (parser->state == ELIM_IN_COUNT)
        return step_count(parser, input, error);
    if (parser->state == ELIM_IN_QUOTES || parser->state == ELIM_AFTER_BACKSLASH)
        return step_quoted(parser, byte, error);
    if (parser->state == ELIM_BETWEEN_WORDS && byte == '"' && parser->words.count % 2 == 1) {
        parser->state = ELIM_IN_QUOTES;
    } else if (!is_space(byte)) {
        parser->state = ELIM_IN_WORD;
        keep(parser, byte);
    }
    return ELIM_MORE;
}

enum elim_result elim_parse(struct elim_parser *parser, struct slice *input, struct error *error)
{
    enum elim_result result = ELIM_MORE;
    while (result == ELIM_MORE && input->size) {
        result = step(parser, *input, error);
        *input = slice_skip(*input, 1);
    }
    return result;
}

enum elim_result elim_parse_end(struct elim_parser *parser, struct error *error)
{
    struct slice newline = SLICE("\n");
    enum elim_result result = elim_parse(parser, &newline, error);
    if (result != ELIM_MORE || !elim_parser_in_record(parser))
        return result;
    error_invalid(error, "a record stopped after %zu of its %zu pairs; check the count before it",
                  parser->words.count / 2, parser->pair_count);
    return ELIM_BAD;
}

static struct slice word_at(const struct elim_parser *parser, size_t index)
{
    uint32_t start = index ? parser->words.items[index - 1].end : 0;
    return (struct slice){parser->text.data + start, parser->words.items[index].end - start};
}

struct elim_pair elim_pair_at(const struct elim_parser *parser, size_t index)
{
    assert(!elim_parser_in_record(parser) && index < parser->pair_count);
    return (struct elim_pair){word_at(parser, 2 * index), word_at(parser, 2 * index + 1),
                              parser->words.items[2 * index + 1].quoted};
}
