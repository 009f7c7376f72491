#include "ontology/resreq_parser.h"

#include <stdio.h>

#include "base/suggest.h"
#include "base/text.h"
#include "base/units.h"

enum {
    LARGEST_GANG = 65536
};

static size_t offset_of(const struct parser *parser, struct slice part)
{
    return (size_t)(part.data - parser->text.data);
}

struct token parser_token_after(const struct parser *parser, struct slice text)
{
    return resreq_lex(slice_skip(parser->text, offset_of(parser, text) + text.size));
}

void parser_skip(struct parser *parser, struct slice text)
{
    parser->token = parser_token_after(parser, text);
}

void parser_advance(struct parser *parser)
{
    parser_skip(parser, parser->token.text);
}

struct slice parser_bare(const struct parser *parser)
{
    struct slice rest = slice_skip(parser->text, offset_of(parser, parser->token.text));
    if (parser->token.kind == TOKEN_TEMPLATE)
        rest.size = 0;
    return resreq_lex_bare(rest);
}

bool token_is(struct token token, const char *spelling)
{
    return slice_is_any_case(token.text, spelling);
}

bool parser_accept(struct parser *parser, const char *spelling)
{
    if (!token_is(parser->token, spelling))
        return false;
    parser_advance(parser);
    return true;
}

bool parser_expect(struct parser *parser, const char *spelling)
{
    if (parser_accept(parser, spelling))
        return true;
    char quoted[16];
    snprintf(quoted, sizeof(quoted), "'%s'", spelling);
    return parser_unexpected(parser, quoted);
}

bool parser_at_close(const struct parser *parser)
{
    struct token token = parser->token;
    return token.kind == TOKEN_END || token_is(token, "]") || token_is(token, ")") ||
           token_is(token, "}");
}

bool parser_list_goes_on(struct parser *parser)
{
    return (parser_accept(parser, ":") || parser_accept(parser, ",")) && !parser_at_close(parser);
}

void parser_place_error(struct parser *parser, struct slice where)
{
    *parser->offset = offset_of(parser, where);
}

void parser_explain(struct parser *parser, const char *wanted)
{
    static const struct {
        const char *written, *meant;
    } slips[] = {{"and", "&&"},    {"&", "&&"},      {"or", "||"},    {"|", "||"},
                 {"<>", "!="},     {"=>", ">="},     {"=<", "<="},    {"\u2265", ">="},
                 {"\u2264", "<="}, {"\u2260", "!="}, {"\u2013", "-"}, {"\u2014", "-"},
                 {"\u2212", "-"},  {"\u00D7", "*"},  {"\uFF08", "("}, {"\uFF09", ")"}};
    struct token token = parser->token;
    const char *shown = TEXT_SHOWN(token.text);
    if (token.kind == TOKEN_TEMPLATE || token_is(token, "$")) {
        parser_fail(parser, token.text,
                    "'%s' is an unexpanded template; make your script put its value here", shown);
    } else if (token.kind == TOKEN_OPEN_QUOTE) {
        parser_fail(parser, token.text, "this string has no closing quote");
    } else if (token.kind == TOKEN_END) {
        parser_fail(parser, token.text, "expected %s, but the text ends", wanted);
    } else {
        const char *quote = token.kind == TOKEN_STRING ? "" : "'";
        parser_fail(parser, token.text, "expected %s, not %s%s%s", wanted, quote, shown, quote);
    }
    for (size_t i = 0; i < COUNT_OF(slips); i++) {
        if (token_is(token, slips[i].written))
            error_append(parser->error, "; write '%s'", slips[i].meant);
    }
}

resource_id parser_find(const struct parser *parser, struct slice name)
{
    static const struct {
        const char *alias, *name;
    } aliases[] = {
        {"swap", "swp"}, {"idle", "it"}, {"login", "ls"}, {"logins", "ls"}, {"cpu", "r1m"}};
    const struct schema *schema = parser->schema;
    resource_id id = schema_find(schema, name);
    for (size_t i = 0; id == RESOURCE_NONE && i < COUNT_OF(aliases); i++) {
        if (slice_is(name, aliases[i].alias))
            return schema_builtin(schema, aliases[i].name);
    }
    if (id != RESOURCE_NONE || !slice_starts_with(name, "vllm_"))
        return id;
    /* A site need not say what its own resources describe. */
    id = schema_find(schema, slice_skip(name, strlen("vllm_")));
    return schema_is_builtin(schema, id) && schema_resource(schema, id)->kind != ENTITY_INSTANCE
               ? RESOURCE_NONE
               : id;
}

bool parser_resource(struct parser *parser, resource_id *id)
{
    struct slice name = parser->token.text;
    if (parser->token.kind != TOKEN_WORD)
        return parser_unexpected(parser, "the name of a resource");
    *id = parser_find(parser, name);
    if (*id != RESOURCE_NONE) {
        parser_advance(parser);
        return true;
    }
    struct slice plain = slice_skip(name, slice_starts_with(name, "vllm_") ? strlen("vllm_") : 0);
    if (schema_require(parser->schema, plain, parser->error) != RESOURCE_NONE) {
        return parser_fail(parser, name, "only a model server's values take 'vllm_'; write '%s'",
                           TEXT_SHOWN(plain));
    }
    return parser_blame(parser, name);
}

bool parser_count(struct parser *parser, uint32_t *count)
{
    struct token token = parser->token;
    if (token.kind != TOKEN_NUMBER || token.inner.size || token.number < 1 ||
        token.number > LARGEST_GANG || token.number != floor(token.number)) {
        parser_explain(parser, "a whole number from 1 to 65536");
        if (token.kind == TOKEN_WORD)
            error_append(parser->error, ", which may be an unexpanded template");
        return false;
    }
    *count = (uint32_t)token.number;
    parser_advance(parser);
    return true;
}

bool parser_minutes(struct parser *parser, int64_t *ms)
{
    struct token token = parser->token;
    if (token.kind != TOKEN_NUMBER)
        return parser_unexpected(parser, "a time, such as 10 (minutes), 30s or 2h");
    char *text = text_format("%.*s%s", SLICE_ARGS(token.text), token.inner.size ? "" : "m");
    bool ok = units_parse_duration(slice_of(text), ms, parser->error);
    free(text);
    parser_advance(parser);
    return ok || parser_blame(parser, token.text);
}

bool parser_choice(struct parser *parser, const char *const *words, size_t count, size_t *index)
{
    for (*index = 0; *index < count; ++*index) {
        if (words[*index] && parser_accept(parser, words[*index]))
            return true;
    }
    struct buffer wanted = {0};
    struct suggestion suggestion = {.word = parser->token.text};
    for (size_t i = 0; i < count; i++) {
        if (!words[i])
            continue;
        buffer_printf(&wanted, "%s%s", !wanted.size ? "" : i + 1 < count ? ", " : " or ", words[i]);
        suggest_offer(&suggestion, words[i]);
    }
    parser_explain(parser, buffer_text(&wanted));
    if (parser->token.kind == TOKEN_WORD)
        suggest_append(&suggestion, parser->error);
    buffer_free(&wanted);
    return false;
}

bool parser_amount(struct parser *parser, struct token number, const struct resource *resource,
                   double *amount)
{
    const char *unit = resource ? resource->unit : NULL;
    double bytes = number.inner.size ? resreq_size_suffix(number.inner) : 0;
    *amount = number.number;
    if (bytes != 0 && units_size_of(unit) != 0) {
        *amount = *amount * bytes / units_size_of(unit);
    } else if (slice_starts_with(number.text, "$") && !slice_starts_with(slice_of(unit), "$")) {
        return parser_fail(parser, number.text,
                           "'%s' is an unexpanded template, or a price where none belongs",
                           TEXT_SHOWN(number.text));
    } else if (bytes != 0 && !unit && !slice_is(number.inner, "k")) {
        /* 500M could be a count, or a size in the megabytes that LSF sites leave unstated. */
        return parser_fail(parser, number.text,
                           "'%s' is a size, but %s has no unit; write a plain number%s",
                           TEXT_SHOWN(number.text), resource ? resource->name : "the other side",
                           resource ? ", or declare its unit" : "");
    } else if (number.inner.size && !units_parse_in(number.text, unit, amount, parser->error)) {
        if (resource)
            error_fill_prefix(parser->error, "%s", resource->name);
        return parser_blame(parser, number.text);
    }
    return isfinite(*amount) ||
           parser_fail(parser, number.text, "'%s' is too large", TEXT_SHOWN(number.text));
}

void resreq_note(struct resreq *resreq, resource_id id)
{
    ARRAY_EACH (noted, &resreq->resources) {
        if (*noted == id)
            return;
    }
    ARRAY_PUSH(&resreq->resources, id);
}
