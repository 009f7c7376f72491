/* What the parts of the resReq compiler share. A function that fails has filled the error and the
 * offset of the fault. */
#pragma once

#include "ontology/resreq_lexer.h"
#include "ontology/resreq_program.h"

struct parser {
    struct slice text;
    struct token token; /* the next one */
    const struct ontology *ontology;
    const struct schema *schema;
    struct resreq *resreq; /* the one being filled: the whole, or a term of it */
    size_t *offset;
    struct error *error;
};

/* The token that follows `text`, which is a part of the parser's. */
struct token parser_token_after(const struct parser *parser, struct slice text);
void parser_skip(struct parser *parser, struct slice text);
void parser_advance(struct parser *parser);

/* The unquoted string that starts where the next token does. */
struct slice parser_bare(const struct parser *parser);

/* `spelling` is a symbol, or a word in any letter case. */
bool token_is(struct token token, const char *spelling);
bool parser_accept(struct parser *parser, const char *spelling);
bool parser_expect(struct parser *parser, const char *spelling);

/* Whether the next token is a closing bracket, or the end. */
bool parser_at_close(const struct parser *parser);

/* Takes a colon or a comma, and says whether another item follows it. */
bool parser_list_goes_on(struct parser *parser);

/* Each is false. `where` is the part of the text that is at fault. */
#define parser_fail(parser, where, ...)                                                            \
    (error_fill((parser)->error, ERROR_INVALID, __VA_ARGS__), parser_blame(parser, where))
#define parser_blame(parser, where) (parser_place_error(parser, where), error_false())
/* Refuses the next token, which is not the `wanted` thing. */
#define parser_unexpected(parser, wanted) (parser_explain(parser, wanted), error_false())

void parser_place_error(struct parser *parser, struct slice where);
void parser_explain(struct parser *parser, const char *wanted);

/* By its name, LSF's alias for it, or its name after `vllm_`; or RESOURCE_NONE. */
resource_id parser_find(const struct parser *parser, struct slice name);

/* Each takes what it reads. */
bool parser_resource(struct parser *parser, resource_id *id);
bool parser_count(struct parser *parser, uint32_t *count); /* from 1 to the size of a gang */
bool parser_minutes(struct parser *parser, int64_t *ms);   /* unless it has a unit */
bool parser_choice(struct parser *parser, const char *const *words, size_t count, size_t *index);

/* The value of a number token in the unit of `resource`, or of no resource if that is NULL. */
bool parser_amount(struct parser *parser, struct token number, const struct resource *resource,
                   double *amount);

/* Records that `select` or `order` reads the resource. */
void resreq_note(struct resreq *resreq, resource_id id);

/* Each reads what stands between a section's brackets. */
bool resreq_parse_select(struct parser *parser);
bool resreq_parse_order(struct parser *parser);
bool resreq_parse_rusage(struct parser *parser);
bool resreq_parse_span(struct parser *parser);
bool resreq_parse_same(struct parser *parser);
bool resreq_parse_cu(struct parser *parser);
bool resreq_parse_affinity(struct parser *parser);

/* Fails, with the modern equivalent, if LSF's old colon form starts at the next token. */
bool resreq_check_colon_form(struct parser *parser);

/* Finds which of hname, type and model a lone word is the value of, on some known host. */
bool resreq_resolve_lone_word(struct parser *parser, struct slice word, struct slice where,
                              resource_id *id);

/* The one value that the hosts have of `type` or `model`; NULL if they have none. */
bool resreq_resolve_local(struct parser *parser, resource_id id, struct slice where,
                          const char **local);
