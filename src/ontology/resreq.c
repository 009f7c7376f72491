/* The outline of a resReq:
 *
 *     whole       = simple | compound sections | alternative sections
 *     alternative = { simple | compound } [@ minutes] || ...
 *     compound    = N * { simple } + ... [+ { simple }]
 *     simple      = [condition] sections
 *
 * Only `same` and `cu` may follow terms in braces. */
#include <assert.h>

#include "base/suggest.h"
#include "base/text.h"
#include "ontology/resreq_parser.h"

static const struct section {
    const char *name;
    bool (*parse)(struct parser *parser);
    bool repeats;     /* a second one adds to the first */
    bool for_jobs;    /* it neither selects nor orders */
    bool spans_terms; /* it may follow terms in braces */
} sections[] = {
    {"select", resreq_parse_select, .repeats = true},
    {"order", resreq_parse_order},
    {"rusage", resreq_parse_rusage, .repeats = true, .for_jobs = true},
    {"span", resreq_parse_span, .for_jobs = true},
    {"same", resreq_parse_same, .for_jobs = true, .spans_terms = true},
    {"cu", resreq_parse_cu, .for_jobs = true, .spans_terms = true},
    {"affinity", resreq_parse_affinity, .for_jobs = true},
};

static bool at_section(const struct parser *parser)
{
    if (parser->token.kind != TOKEN_WORD || token_is(parser->token, "defined") ||
        token_is(parser->token, "not") || token_is(parser->token, "and") ||
        token_is(parser->token, "or"))
        return false;
    struct token next = parser_token_after(parser, parser->token.text);
    return token_is(next, "[") || token_is(next, "(");
}

static const struct section *find_section(struct parser *parser)
{
    struct suggestion suggestion = {.word = parser->token.text};
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        if (token_is(parser->token, sections[i].name))
            return &sections[i];
    }
    parser_fail(parser, suggestion.word, "'%s' is not a section", TEXT_SHOWN(suggestion.word));
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        suggest_offer(&suggestion, sections[i].name);
    suggest_offer(&suggestion, "defined");
    if (!suggest_append(&suggestion, parser->error)) {
        for (size_t i = 0; i < COUNT_OF(sections); i++)
            error_append(parser->error, i ? ", %s" : "; the sections are %s", sections[i].name);
    }
    return NULL;
}

static bool parse_sections(struct parser *parser)
{
    struct resreq *resreq = parser->resreq;
    bool seen[COUNT_OF(sections)] = {0};
    while (at_section(parser)) {
        struct slice name = parser->token.text;
        const struct section *section = find_section(parser);
        if (!section)
            return false;
        if (seen[section - sections] && !section->repeats)
            return parser_fail(parser, name, "%s is given twice; keep one", section->name);
        if (resreq->needs.form != RESREQ_SIMPLE && !section->spans_terms)
            return parser_fail(parser, name, "%s belongs inside the braces", section->name);
        seen[section - sections] = true;
        if (section->for_jobs && !resreq->other_section)
            resreq->other_section = section->name;
        parser_advance(parser);
        const char *close = token_is(parser->token, "[") ? "]" : ")";
        parser_advance(parser);
        if (!section->parse(parser))
            return false;
        parser_accept(parser, ",");
        if (!parser_expect(parser, close))
            return false;
        parser_accept(parser, ",");
    }
    return true;
}

static bool at_counted_term(const struct parser *parser)
{
    struct token star = parser_token_after(parser, parser->token.text);
    return token_is(star, "*") && token_is(parser_token_after(parser, star.text), "{");
}

static bool parse_whole(struct parser *parser, enum resreq_form outer);

/* Adds a term, and reads it from between its braces. */
static bool parse_term(struct parser *parser, uint32_t members)
{
    struct resreq *whole = parser->resreq;
    struct resreq *term = MEMORY_NEW(struct resreq);
    ARRAY_PUSH(&whole->needs.terms, (struct resreq_term){term, members});
    parser->resreq = term;
    bool ok = parser_expect(parser, "{") && parse_whole(parser, whole->needs.form) &&
              parser_expect(parser, "}");
    parser->resreq = whole;
    ARRAY_EACH (id, &term->resources)
        resreq_note(whole, *id);
    return ok;
}

static bool parse_compound(struct parser *parser)
{
    uint32_t members;
    do {
        members = 0;
        if (!token_is(parser->token, "{") &&
            (!parser_count(parser, &members) || !parser_expect(parser, "*")))
            return false;
        if (!parse_term(parser, members))
            return false;
    } while (members && parser_accept(parser, "+"));
    return true;
}

static bool parse_alternatives(struct parser *parser)
{
    struct resreq_needs *needs = &parser->resreq->needs;
    do {
        if (!parse_term(parser, 0) ||
            (parser_accept(parser, "@") &&
             !parser_minutes(parser, &needs->terms.items[needs->terms.count - 1].delay_ms)))
            return false;
    } while (parser_accept(parser, "||"));
    return true;
}

/* `outer` is the form that this is a term of, or SIMPLE at the top. */
static bool parse_whole(struct parser *parser, enum resreq_form outer)
{
    struct resreq *resreq = parser->resreq;
    enum resreq_form form = token_is(parser->token, "{") ? RESREQ_ALTERNATIVE
                            : at_counted_term(parser)    ? RESREQ_COMPOUND
                                                         : RESREQ_SIMPLE;
    if (form == RESREQ_SIMPLE)
        return (at_section(parser) || resreq_parse_select(parser)) && parse_sections(parser);
    if (outer != RESREQ_SIMPLE && form >= outer)
        return parser_fail(parser, parser->token.text,
                           "only an alternative may hold N*{...} terms, and nothing else nests");
    resreq->needs.form = form;
    resreq->other_section = "compound";
    if (!(form == RESREQ_COMPOUND ? parse_compound(parser) : parse_alternatives(parser)))
        return false;
    if (token_is(parser->token, "+"))
        return parser_fail(parser, parser->token.text,
                           "only the last term may go without a count; write N*{...}");
    return parse_sections(parser);
}

static bool check_text(struct parser *parser)
{
    struct slice rest = parser->text;
    if (rest.size > RESREQ_MAX_BYTES) {
        return parser_fail(parser, rest,
                           "the limit for a resReq is 8 KiB (%d bytes), and this has %zu",
                           RESREQ_MAX_BYTES, rest.size);
    }
    for (size_t size; (size = text_character_size(rest)) && rest.data[0];)
        rest = slice_skip(rest, size);
    return rest.size == 0 || parser_fail(parser, rest, "a resReq must be UTF-8 text, with no NUL");
}

struct resreq *resreq_compile(struct slice text, const struct ontology *ontology, size_t *offset,
                              struct error *error)
{
    struct parser parser = {.text = text.size ? text : SLICE(""),
                            .ontology = ontology,
                            .schema = ontology_schema(ontology),
                            .offset = offset,
                            .error = error};
    if (!check_text(&parser))
        return NULL;
    parser.resreq = MEMORY_NEW(struct resreq);
    parser.token = resreq_lex(parser.text);
    if (parse_whole(&parser, RESREQ_SIMPLE) &&
        (parser.token.kind == TOKEN_END ||
         parser_unexpected(&parser, "the end, or a section such as select[...]")))
        return parser.resreq;
    assert(*offset <= text.size);
    resreq_destroy(parser.resreq);
    return NULL;
}

void resreq_destroy(struct resreq *resreq)
{
    if (!resreq)
        return;
    struct resreq_needs *needs = &resreq->needs;
    ARRAY_EACH (option, &needs->rusage)
        ARRAY_FREE(&option->usages);
    ARRAY_EACH (term, &needs->terms)
        resreq_destroy(term->resreq);
    ARRAY_FREE(&needs->rusage);
    ARRAY_FREE(&needs->span.tiles);
    ARRAY_FREE(&needs->same);
    ARRAY_FREE(&needs->terms);
    ARRAY_FREE(&resreq->select);
    ARRAY_FREE(&resreq->order);
    ARRAY_FREE(&resreq->resources);
    arena_free(&resreq->strings);
    free(resreq);
}

void resreq_show_fault(struct slice text, size_t offset, struct error *error)
{
    enum {
        BYTES_BEFORE = 50,
        BYTES_AFTER = 30
    };
    size_t at = offset > BYTES_BEFORE ? offset - BYTES_BEFORE : 0;
    while (at < offset && (text.data[at] & 0xC0) == 0x80)
        at++;
    struct buffer line = {0};
    buffer_append_text(&line, at ? "..." : "");
    int column = (int)line.size;
    while (at < text.size && at < offset + BYTES_AFTER) {
        size_t size = text_character_size(slice_skip(text, at));
        struct slice character = {text.data + at, size ? size : 1};
        size_t before = line.size;
        text_append_printable(&line, slice_trim(character).size ? character : SLICE(" "));
        if (at < offset)
            column += line.size - before > character.size ? (int)(line.size - before) : 1;
        at += character.size;
    }
    error_append(error, "\n    %s%s\n    %*s^", buffer_text(&line), at < text.size ? "..." : "",
                 column, "");
    buffer_free(&line);
}

bool resreq_has_order(const struct resreq *resreq)
{
    return resreq->order.count > 0;
}

const resource_id *resreq_resources(const struct resreq *resreq, size_t *count)
{
    *count = resreq->resources.count;
    return resreq->resources.items;
}

const char *resreq_other_section(const struct resreq *resreq)
{
    return resreq->other_section;
}

const struct resreq_needs *resreq_needs(const struct resreq *resreq)
{
    return &resreq->needs;
}
