/* The sections that list resources: order, rusage and same. */
#include "ontology/resreq_parser.h"

bool resreq_parse_order(struct parser *parser)
{
    /* LSF's request to sort afresh for each job, which is always done. */
    parser_accept(parser, "!");
    do {
        bool worst_first = parser_accept(parser, "-");
        struct slice name = parser->token.text;
        resource_id id;
        if (!parser_resource(parser, &id))
            return false;
        const struct resource *resource = schema_resource(parser->schema, id);
        if (resource->type != VALUE_NUMERIC) {
            return parser_fail(parser, name, "%s is a %s, and only numbers order; use it in select",
                               resource->name, value_type_name(resource->type));
        }
        if (resource->direction == DIRECTION_NONE) {
            return parser_fail(parser, name,
                               "%s has no direction to order by; declare it with 'higher: load' or "
                               "'higher: capacity'",
                               resource->name);
        }
        struct order_key key = {id, (resource->direction == DIRECTION_CAPACITY) != worst_first};
        ARRAY_PUSH(&parser->resreq->order, key);
        resreq_note(parser->resreq, id);
    } while (parser_list_goes_on(parser));
    return true;
}

bool resreq_parse_same(struct parser *parser)
{
    do {
        struct slice name = parser->token.text;
        resource_id id;
        if (!parser_resource(parser, &id))
            return false;
        const struct resource *resource = schema_resource(parser->schema, id);
        if (resource->interval_ms) {
            return parser_fail(parser, name, "%s changes over time; 'same' takes static resources",
                               resource->name);
        }
        ARRAY_PUSH(&parser->resreq->needs.same, id);
    } while (parser_list_goes_on(parser));
    return true;
}

static bool parse_usage(struct parser *parser, struct resreq_option *option)
{
    static const char *const scopes[] = {
        [RESREQ_PER_JOB] = "job", [RESREQ_PER_HOST] = "host", [RESREQ_PER_TASK] = "task"};
    struct slice name = parser->token.text;
    struct resreq_usage usage = {0};
    if (!parser_resource(parser, &usage.resource))
        return false;
    const struct resource *resource = schema_resource(parser->schema, usage.resource);
    if (!resource->consumable) {
        return parser_fail(parser, name, "%s is not consumable, so it cannot be reserved; %s",
                           resource->name,
                           resource->type == VALUE_NUMERIC
                               ? "use it in select, or declare it with 'consumable: true'"
                               : "use it in select");
    }
    ARRAY_EACH (earlier, &option->usages) {
        if (earlier->resource == usage.resource)
            return parser_fail(parser, name, "%s is reserved twice; keep one", resource->name);
    }
    if (!parser_expect(parser, "="))
        return false;
    if (token_is(parser->token, "("))
        return parser_fail(parser, parser->token.text,
                           "phases are not supported; write one amount");
    if (parser->token.kind != TOKEN_NUMBER)
        return parser_unexpected(parser, "an amount of 0 or more");
    if (!parser_amount(parser, parser->token, resource, &usage.amount))
        return false;
    parser_advance(parser);
    size_t scope = RESREQ_PER_DEFAULT;
    if (parser_accept(parser, "/") && !parser_choice(parser, scopes, COUNT_OF(scopes), &scope))
        return false;
    usage.scope = (enum resreq_scope)scope;
    ARRAY_PUSH(&option->usages, usage);
    return true;
}

static bool parse_decay(struct parser *parser, bool *decays)
{
    *decays = parser_accept(parser, "1");
    return *decays || parser_accept(parser, "0") || parser_unexpected(parser, "0 or 1");
}

/* Amounts joined by colons, which share a duration and a decay. */
static bool parse_group(struct parser *parser, struct resreq_option *option)
{
    size_t first = option->usages.count;
    struct slice start = parser->token.text;
    struct resreq_usage shared = {0};
    bool has_duration = false;
    bool has_decay = false;
    do {
        struct token key = parser->token;
        bool is_duration = token_is(key, "duration");
        if (!is_duration && !token_is(key, "decay")) {
            if (!parse_usage(parser, option))
                return false;
            continue;
        }
        bool *seen = is_duration ? &has_duration : &has_decay;
        if (*seen)
            return parser_fail(parser, key.text, "%.*s is given twice; keep one",
                               SLICE_ARGS(key.text));
        *seen = true;
        parser_advance(parser);
        if (!parser_expect(parser, "=") ||
            !(is_duration ? parser_minutes(parser, &shared.duration_ms)
                          : parse_decay(parser, &shared.decays)))
            return false;
    } while (parser_accept(parser, ":") && !parser_at_close(parser));
    if (option->usages.count == first)
        return parser_fail(parser, start,
                           "this applies to no amount; write it like mem=50:duration=10");
    if (shared.decays && !shared.duration_ms)
        return parser_fail(parser, start,
                           "decay needs a duration, as in mem=50:duration=10:decay=1");
    for (size_t i = first; i < option->usages.count; i++) {
        option->usages.items[i].duration_ms = shared.duration_ms;
        option->usages.items[i].decays = shared.decays;
    }
    return true;
}

/* A second section adds to the first, as several -R options do. */
bool resreq_parse_rusage(struct parser *parser)
{
    struct resreq_needs *needs = &parser->resreq->needs;
    struct slice start = parser->token.text;
    size_t earlier = needs->rusage.count;
    do {
        if (earlier == 0)
            ARRAY_PUSH(&needs->rusage, (struct resreq_option){0});
        do {
            if (!parse_group(parser, &needs->rusage.items[needs->rusage.count - 1]))
                return false;
        } while (parser_accept(parser, ",") && !parser_at_close(parser));
        if (earlier > 1 || (earlier && token_is(parser->token, "||")))
            return parser_fail(parser, start,
                               "a rusage with '||' must be the only one; merge them");
    } while (parser_accept(parser, "||"));
    return true;
}
