#include "ontology/resreq_lexer.h"

#include <ctype.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"
#include "ontology/schema.h"

static struct slice head(struct slice text, size_t size)
{
    return (struct slice){text.data, size};
}

/* The size of the first of `choices` that `text` starts with, or 0. The list ends with NULL. */
static size_t match(struct slice text, const char *const *choices)
{
    for (; *choices; choices++) {
        if (text.size && text.data[0] == (*choices)[0] && slice_starts_with(text, *choices))
            return strlen(*choices);
    }
    return 0;
}

static struct slice skip_space(struct slice text)
{
    static const char *const spaces[] = {" ",      "\t",     "\r",     "\n",     "\u00A0",
                                         "\u2009", "\u200B", "\u202F", "\uFEFF", NULL};
    for (size_t size; (size = match(text, spaces));)
        text = slice_skip(text, size);
    return text;
}

static size_t skip_name(struct slice text, size_t at)
{
    for (size_t size; (size = schema_name_character(slice_skip(text, at)));)
        at += size;
    return at;
}

static bool is_digit_at(struct slice text, size_t at)
{
    return at < text.size && isdigit((unsigned char)text.data[at]);
}

static bool is_at(struct slice text, size_t at, const char *characters)
{
    return at < text.size && text.data[at] && strchr(characters, text.data[at]);
}

static size_t template_size(struct slice text)
{
    static const struct {
        const char *open, *close;
    } pairs[] = {{"${", "}"}, {"$(", ")"}, {"{{", "}}"}, {"{%", "%}"}, {"@@", "@@"}};
    if (!is_at(text, 0, "${@%_"))
        return 0;
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        if (!slice_starts_with(text, pairs[i].open))
            continue;
        size_t close = strlen(pairs[i].close);
        const char *end = memmem(text.data + 2, text.size - 2, pairs[i].close, close);
        return end ? (size_t)(end - text.data) + close : 2;
    }
    size_t end = skip_name(text, 1);
    if (end == 1 || is_digit_at(text, 1))
        return 0;
    if (text.data[0] == '_')
        return end > 4 && text.data[1] == '_' && slice_ends_with(head(text, end), "__") ? end : 0;
    if (text.data[0] == '$')
        return end;
    return text.data[0] != '{' && end < text.size && text.data[end] == text.data[0] ? end + 1 : 0;
}

/* Word processors curl quotes, and not always the right way or at both ends. */
static bool lex_string(struct slice text, struct token *token)
{
    static const char *const singles[] = {"'", "\u2018", "\u2019", NULL};
    static const char *const doubles[] = {"\"", "\u201C", "\u201D", "\u201E", NULL};
    const char *const *quotes = match(text, singles) ? singles : doubles;
    size_t open = match(text, quotes);
    if (!open)
        return false;
    const char *same = open == 1 ? memchr(text.data + 1, text.data[0], text.size - 1) : NULL;
    size_t end = same ? (size_t)(same - text.data) : open;
    while (end < text.size && !match(slice_skip(text, end), quotes))
        end++;
    size_t close = match(slice_skip(text, end), quotes);
    *token = (struct token){close ? TOKEN_STRING : TOKEN_OPEN_QUOTE, head(text, end + close),
                            slice_skip(head(text, end), open)};
    return true;
}

double resreq_size_suffix(struct slice suffix)
{
    static const char letters[] = "KMGTPEZ";
    if (slice_is(suffix, "B"))
        return 1;
    const char *letter = suffix.size ? strchr(letters, toupper((unsigned char)*suffix.data)) : NULL;
    if (!letter || !*letter)
        return 0;
    struct slice rest = slice_skip(suffix, 1);
    if (rest.size && !slice_is_any_case(rest, "b") && !slice_is_any_case(rest, "i") &&
        !slice_is_any_case(rest, "ib"))
        return 0;
    return ldexp(1, 10 * (int)(letter - letters + 1));
}

static struct slice lex_unit(struct slice rest)
{
    struct slice spaced = skip_space(rest);
    struct slice unit = head(spaced, is_at(spaced, 0, "%") ? 1 : skip_name(spaced, 0));
    bool is_known = resreq_size_suffix(unit) != 0 || units_is_known(unit) || slice_is(unit, "%");
    if (unit.size == 0 || (spaced.data != rest.data && !is_known))
        return head(rest, 0);
    if (slice_starts_with(slice_skip(spaced, unit.size), "/s") &&
        skip_name(spaced, unit.size + 1) == unit.size + 2)
        unit.size += 2;
    return unit;
}

static struct token lex_number(struct slice text)
{
    size_t end = 0;
    while (is_digit_at(text, end))
        end++;
    for (end += is_at(text, end, "."); is_digit_at(text, end);)
        end++;
    size_t exponent = end + 1 + is_at(text, end + 1, "+-");
    if (is_at(text, end, "eE") && is_digit_at(text, exponent)) {
        for (end = exponent; is_digit_at(text, end);)
            end++;
    }
    struct token token = {.kind = TOKEN_NUMBER, .inner = lex_unit(slice_skip(text, end))};
    if (!units_parse_number(head(text, end), &token.number))
        token.number = INFINITY;
    token.text = head(text, (size_t)(token.inner.data - text.data) + token.inner.size);
    return token;
}

struct token resreq_lex(struct slice rest)
{
    static const char *const pairs[] = {"&&", "||", "==", "!=", "<=", ">=", "<>", "=>", "=<", NULL};
    struct slice text = skip_space(rest);
    struct token token;
    size_t size;
    if (text.size == 0)
        return (struct token){TOKEN_END, text};
    if ((size = template_size(text)))
        return (struct token){TOKEN_TEMPLATE, head(text, size)};
    if (is_digit_at(text, is_at(text, 0, ".")))
        return lex_number(text);
    if ((size = skip_name(text, 0)))
        return (struct token){TOKEN_WORD, head(text, size)};
    if (lex_string(text, &token))
        return token;
    size = match(text, pairs);
    return (struct token){TOKEN_SYMBOL, head(text, size ? size : text_character_size(text))};
}

struct slice resreq_lex_bare(struct slice rest)
{
    size_t end = skip_name(rest, 0);
    while (end && is_at(rest, end, "-./+"))
        end = skip_name(rest, end + 1);
    return head(rest, end);
}
