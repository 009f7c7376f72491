/* Reads what an ELIM prints: records of the form `N name1 value1 ... nameN valueN`.
 *
 * The stream is words, not lines, and may be cut anywhere. A value may stand in double quotes, on
 * one line, where a backslash makes the next quote or backslash plain. */
#pragma once

#include <stdint.h>

#include "base/array.h"
#include "base/buffer.h"
#include "base/error.h"

#define ELIM_RECORD_LIMIT (1 << 20)

struct elim_pair {
    struct slice name;
    struct slice value;
    bool quoted;
};

enum elim_result {
    ELIM_MORE,   /* all the input is used */
    ELIM_RECORD, /* a record is complete; read its pairs before the next call */
    ELIM_BAD,    /* the stream has lost its meaning; only elim_parser_free may follow */
};

/* A zeroed parser is at the start of a stream. Its fields are private. */
struct elim_parser {
    enum {
        ELIM_BETWEEN_RECORDS,
        ELIM_IN_COUNT,
        ELIM_BETWEEN_WORDS,
        ELIM_IN_WORD,
        ELIM_IN_QUOTES,
        ELIM_AFTER_BACKSLASH,
    } state;
    size_t pair_count;
    size_t record_size;
    struct buffer text; /* the count while it is read, then the words end to end */
    ARRAY(struct elim_word {
        uint32_t end;
        bool quoted;
    })
    words;
};

/* Leaves it zeroed. */
void elim_parser_free(struct elim_parser *parser);

/* Takes bytes from the front of *input, up to the end of one record. */
enum elim_result elim_parse(struct elim_parser *parser, struct slice *input, struct error *error);

/* Says that no more is coming for now. That ends the last word; a record still short is bad. */
enum elim_result elim_parse_end(struct elim_parser *parser, struct error *error);

static inline bool elim_parser_in_record(const struct elim_parser *parser)
{
    return parser->state != ELIM_BETWEEN_RECORDS;
}

static inline size_t elim_pair_count(const struct elim_parser *parser)
{
    return parser->pair_count;
}

struct elim_pair elim_pair_at(const struct elim_parser *parser, size_t index);
