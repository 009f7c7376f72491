/* The habits of LSF and Symphony that need more than the grammar: the colon form, lone words that
 * name hosts, and `local`. */
#include "base/suggest.h"
#include "base/text.h"
#include "ontology/resreq_parser.h"

enum {
    HOSTS_TO_SUGGEST_FROM = 1000
};

/* In the colon form, `=` on a number means "at least this good". */
static const char *meaning_of_equals(const struct parser *parser, struct slice name)
{
    static const char *const by_direction[] = {
        [DIRECTION_NONE] = "==", [DIRECTION_LOAD] = "<=", [DIRECTION_CAPACITY] = ">="};
    resource_id id = parser_find(parser, name);
    return id == RESOURCE_NONE ? "=="
                               : by_direction[schema_resource(parser->schema, id)->direction];
}

static bool translate_term(struct parser *parser, struct buffer *modern)
{
    static const char *const comparisons[] = {"=", "==", "!=", "<", "<=", ">", ">="};
    bool negated = parser_accept(parser, "-") || parser_accept(parser, "!");
    if (negated && token_is(parser->token, ":")) {
        buffer_append_text(modern, "type == any");
        return true;
    }
    struct slice name = parser->token.text;
    if (parser->token.kind != TOKEN_WORD)
        return false;
    parser_advance(parser);
    for (size_t i = 0; i < COUNT_OF(comparisons); i++) {
        if (!parser_accept(parser, comparisons[i]))
            continue;
        struct slice value =
            parser->token.kind == TOKEN_STRING ? parser->token.text : parser_bare(parser);
        buffer_printf(modern, "%s%.*s %s ", negated ? "!(" : "", SLICE_ARGS(name),
                      i ? comparisons[i] : meaning_of_equals(parser, name));
        text_append_printable(modern, value);
        buffer_append_text(modern, negated ? ")" : "");
        parser_skip(parser, value);
        return value.size > 0;
    }
    buffer_printf(modern, "%s%.*s", negated ? "!" : "", SLICE_ARGS(name));
    return true;
}

bool resreq_check_colon_form(struct parser *parser)
{
    if (!memchr(parser->text.data, ':', parser->text.size))
        return true;
    struct parser ahead = *parser;
    struct buffer modern = {0};
    struct slice colon = {0};
    bool whole;
    while ((whole = translate_term(&ahead, &modern)) && token_is(ahead.token, ":")) {
        colon = colon.data ? colon : ahead.token.text;
        buffer_append_text(&modern, " && ");
        parser_advance(&ahead);
    }
    bool ok = !whole || !colon.data ||
              parser_fail(parser, colon, "LSF's old colon form is not supported; write select[%s]",
                          buffer_text(&modern));
    buffer_free(&modern);
    return ok;
}

static const char *host_string(const struct parser *parser, uint32_t row, resource_id id)
{
    struct value value = ontology_get(parser->ontology, (struct entity){ENTITY_HOST, row}, id);
    return value.type == VALUE_STRING ? value.string : NULL;
}

static bool refuse_lone_word(struct parser *parser, struct slice word, struct slice where,
                             const resource_id ids[3])
{
    parser_fail(parser, where,
                "'%s' is not a declared resource, nor the name, type or model of a known host",
                TEXT_SHOWN(word));
    struct suggestion suggestion = {.word = word};
    for (resource_id id = 0; id < schema_count(parser->schema); id++)
        suggest_offer(&suggestion, schema_resource(parser->schema, id)->name);
    uint32_t hosts = ontology_count(parser->ontology, ENTITY_HOST);
    for (uint32_t row = 0; row < hosts && row < HOSTS_TO_SUGGEST_FROM; row++) {
        for (size_t i = 0; i < 3; i++) {
            if (host_string(parser, row, ids[i]))
                suggest_offer(&suggestion, host_string(parser, row, ids[i]));
        }
    }
    if (slice_ends_with(word, "]") || slice_ends_with(word, ")"))
        error_append(parser->error, "; remove the quotes around it");
    else if (!suggest_append(&suggestion, parser->error))
        error_append(parser->error, "; see 'tutti schema' and 'tutti hosts'");
    return false;
}

bool resreq_resolve_lone_word(struct parser *parser, struct slice word, struct slice where,
                              resource_id *id)
{
    const resource_id ids[] = {schema_builtin(parser->schema, "hname"),
                               schema_builtin(parser->schema, "type"),
                               schema_builtin(parser->schema, "model")};
    struct entity host;
    *id = ids[0];
    if (ontology_find(parser->ontology, ENTITY_HOST, word, &host))
        return true;
    uint32_t hosts = ontology_count(parser->ontology, ENTITY_HOST);
    for (size_t i = 1; i < COUNT_OF(ids); i++) {
        *id = ids[i];
        for (uint32_t row = 0; row < hosts; row++) {
            const char *value = host_string(parser, row, *id);
            if (value && slice_is(word, value))
                return true;
        }
    }
    return refuse_lone_word(parser, word, where, ids);
}

bool resreq_resolve_local(struct parser *parser, resource_id id, struct slice where,
                          const char **local)
{
    const char *name = schema_resource(parser->schema, id)->name;
    *local = NULL;
    for (uint32_t row = 0; row < ontology_count(parser->ontology, ENTITY_HOST); row++) {
        const char *value = host_string(parser, row, id);
        if (value && *local && strcmp(value, *local) != 0) {
            return parser_fail(parser, where,
                               "'local' is ambiguous, since hosts differ in %s; name one, as in "
                               "%s == '%s'",
                               name, name, TEXT_SHOWN(slice_of(*local)));
        }
        *local = value ? value : *local;
    }
    return true;
}
