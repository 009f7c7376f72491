/* The tokens of a resReq. Lexing keeps no state and never fails: what cannot be read is a token of
 * its own, which the parser explains when it gets there. */
#pragma once

#include "base/slice.h"

enum token_kind {
    TOKEN_END,
    TOKEN_WORD,
    TOKEN_NUMBER,
    TOKEN_STRING,
    TOKEN_SYMBOL,
    TOKEN_TEMPLATE,   /* $NAME, {{ name }} and the like, which a script failed to expand */
    TOKEN_OPEN_QUOTE, /* a string with no end */
};

struct token {
    enum token_kind kind;
    struct slice text;  /* as written */
    struct slice inner; /* a string without its quotes; a number's unit */
    double number;      /* not finite if it is out of range */
};

/* The first token of `rest`, which must be UTF-8 and not NULL. */
struct token resreq_lex(struct slice rest);

/* The unquoted string that `rest` starts with, such as ib-ndr or 1.3.29. It may be empty. */
struct slice resreq_lex_bare(struct slice rest);

/* The bytes that a suffix from K to ZB stands for, always in powers of two; or 0. */
double resreq_size_suffix(struct slice suffix);
