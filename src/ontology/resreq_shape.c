/* The sections that shape a gang: span across hosts, cu across racks, affinity within a host. */
#include "ontology/resreq_parser.h"

static const char *const levels[] = {[RESREQ_LEVEL_NUMA] = "numa",
                                     [RESREQ_LEVEL_SOCKET] = "socket",
                                     [RESREQ_LEVEL_CORE] = "core",
                                     [RESREQ_LEVEL_THREAD] = "thread"};

/* Takes one of the keys, which `seen` must not hold yet. */
static bool parse_key(struct parser *parser, const char *const *keys, size_t count, unsigned *seen,
                      size_t *key)
{
    struct slice text = parser->token.text;
    if (!parser_choice(parser, keys, count, key))
        return false;
    if (*seen & 1U << *key)
        return parser_fail(parser, text, "%s is given twice; keep one", keys[*key]);
    *seen |= 1U << *key;
    return true;
}

static bool parse_hosts(struct parser *parser, struct resreq_span *span)
{
    bool unlimited = parser_accept(parser, "-");
    span->kind = unlimited ? RESREQ_SPAN_ANY : RESREQ_SPAN_ONE_HOST;
    return parser_accept(parser, "1") ||
           parser_unexpected(parser, "hosts=1 or hosts=-1 (ptile=N spreads over several)");
}

static bool parse_tiles(struct parser *parser, struct resreq_span *span)
{
    bool first = true;
    do {
        struct token token = parser->token;
        struct slice name = parser_bare(parser);
        if (name.size && token_is(parser_token_after(parser, name), ":")) {
            struct resreq_tile tile = {arena_copy(&parser->resreq->strings, name)};
            parser_skip(parser, name);
            if (!parser_expect(parser, ":") || !parser_count(parser, &tile.count))
                return false;
            ARRAY_PUSH(&span->tiles, tile);
        } else if (!first) {
            return parser_unexpected(parser, "a host type and its count, such as LINUX:2");
        } else if (token_is(token, "!") ||
                   (token.kind == TOKEN_STRING && slice_is(token.inner, "!"))) {
            parser_advance(parser);
        } else if (!parser_count(parser, &span->count)) {
            return false;
        }
        first = false;
    } while (parser_accept(parser, ",") && !parser_at_close(parser));
    return true;
}

bool resreq_parse_span(struct parser *parser)
{
    static const char *const keys[] = {[RESREQ_SPAN_ONE_HOST] = "hosts",
                                       [RESREQ_SPAN_TILE] = "ptile",
                                       [RESREQ_SPAN_BLOCK] = "block",
                                       [RESREQ_SPAN_STRIPE] = "stripe"};
    struct resreq_span *span = &parser->resreq->needs.span;
    size_t key;
    if (!parser_choice(parser, keys, COUNT_OF(keys), &key))
        return false;
    span->kind = (enum resreq_span_kind)key;
    if (key == RESREQ_SPAN_STRIPE && !token_is(parser->token, "="))
        return true;
    if (!parser_expect(parser, "="))
        return false;
    if (key == RESREQ_SPAN_TILE)
        return parse_tiles(parser, span);
    return key == RESREQ_SPAN_ONE_HOST ? parse_hosts(parser, span)
                                       : parser_count(parser, &span->count);
}

static bool parse_unit_type(struct parser *parser, resource_id *id)
{
    struct slice name = parser->token.text;
    /* Sites that do not declare LSF's customary `cabinet` mean a rack by it. */
    if (parser_find(parser, name) == RESOURCE_NONE && parser_accept(parser, "cabinet"))
        return true;
    if (!parser_resource(parser, id))
        return false;
    const struct resource *resource = schema_resource(parser->schema, *id);
    return (resource->type == VALUE_STRING && resource->interval_ms == 0) ||
           parser_fail(parser, name,
                       "%s cannot name a compute unit; use a static string such as rack",
                       resource->name);
}

bool resreq_parse_cu(struct parser *parser)
{
    enum {
        TYPE,
        PREF,
        MAXCUS,
        USABLECUSLOTS,
        BALANCE,
        EXCL
    };
    static const char *const keys[] = {"type",          "pref",    "maxcus",
                                       "usablecuslots", "balance", "excl"};
    static const char *const preferences[] = {"config", "minavail", "maxavail", "bestfit"};
    struct resreq_units *cu = &parser->resreq->needs.cu;
    *cu = (struct resreq_units){.stated = true, .type = schema_builtin(parser->schema, "rack")};
    unsigned seen = 0;
    size_t preference = RESREQ_PREFER_CONFIG;
    do {
        size_t key;
        if (!parse_key(parser, keys, COUNT_OF(keys), &seen, &key) ||
            (key < BALANCE && !parser_expect(parser, "=")) ||
            (key == TYPE && !parse_unit_type(parser, &cu->type)) ||
            (key == PREF &&
             !parser_choice(parser, preferences, COUNT_OF(preferences), &preference)) ||
            (key == MAXCUS && !parser_count(parser, &cu->most_units)) ||
            (key == USABLECUSLOTS && !parser_count(parser, &cu->usable_slots)))
            return false;
    } while (parser_list_goes_on(parser));
    cu->preference = (enum resreq_preference)preference;
    cu->balance = seen & 1U << BALANCE;
    cu->exclusive = seen & 1U << EXCL;
    return true;
}

static bool parse_level(struct parser *parser, enum resreq_level *level)
{
    size_t index;
    if (!parser_choice(parser, levels, COUNT_OF(levels), &index))
        return false;
    *level = (enum resreq_level)index;
    return true;
}

/* exclusive=(socket,injob|alljobs) */
static bool parse_exclusive(struct parser *parser, struct resreq_affinity *affinity)
{
    static const char *const scopes[] = {"alljobs", "intask", "injob"};
    if (!parser_expect(parser, "(") || !parse_level(parser, &affinity->exclusive))
        return false;
    for (bool more = parser_accept(parser, ","); more; more = parser_accept(parser, "|")) {
        size_t scope;
        if (!parse_key(parser, scopes, COUNT_OF(scopes), &affinity->exclusions, &scope))
            return false;
    }
    if (!affinity->exclusions)
        affinity->exclusions = 1U << RESREQ_EXCLUDE_ALLJOBS;
    return parser_expect(parser, ")");
}

/* What follows the bracket in core(2,same=socket). */
static bool parse_unit_options(struct parser *parser, struct resreq_affinity *affinity)
{
    static const char *const keys[] = {"same", "exclusive"};
    unsigned seen = 0;
    if (!parser_count(parser, &affinity->count))
        return false;
    while (parser_list_goes_on(parser)) {
        struct slice text = parser->token.text;
        size_t key;
        if (!parse_key(parser, keys, COUNT_OF(keys), &seen, &key) || !parser_expect(parser, "=") ||
            !(key ? parse_exclusive(parser, affinity) : parse_level(parser, &affinity->same)))
            return false;
        enum resreq_level level = key ? affinity->exclusive : affinity->same;
        /* A socket may hold several NUMA nodes, or a NUMA node several sockets. */
        if (level > affinity->unit && level != RESREQ_LEVEL_SOCKET) {
            return parser_fail(parser, text, "a %s does not fit in a %s; name a wider level",
                               levels[affinity->unit], levels[level]);
        }
    }
    return parser_expect(parser, ")");
}

static bool parse_distribution(struct parser *parser, struct resreq_affinity *affinity)
{
    static const char *const words[] = {"any", "pack", "balance"};
    size_t index;
    if (!parser_choice(parser, words, COUNT_OF(words), &index))
        return false;
    affinity->distribution = (enum resreq_distribution)index;
    return index != RESREQ_DISTRIBUTE_PACK || !parser_accept(parser, "(") ||
           (parse_level(parser, &affinity->pack_level) && parser_expect(parser, "=") &&
            parser_expect(parser, "1") && parser_expect(parser, ")"));
}

bool resreq_parse_affinity(struct parser *parser)
{
    enum {
        CPUBIND,
        MEMBIND,
        DISTRIBUTE
    };
    static const char *const keys[] = {"cpubind", "membind", "distribute"};
    static const char *const bindings[] = {NULL, "localonly", "localprefer"};
    struct resreq_affinity *affinity = &parser->resreq->needs.affinity;
    *affinity = (struct resreq_affinity){.count = 1, .repeats = 1};
    if (!parse_level(parser, &affinity->unit) ||
        (parser_accept(parser, "(") && !parse_unit_options(parser, affinity)) ||
        (parser_accept(parser, "*") && !parser_count(parser, &affinity->repeats)))
        return false;
    unsigned seen = 0;
    size_t binding = RESREQ_MEMBIND_NONE;
    while (parser_list_goes_on(parser)) {
        size_t key;
        if (!parse_key(parser, keys, COUNT_OF(keys), &seen, &key) || !parser_expect(parser, "=") ||
            (key == CPUBIND && !parse_level(parser, &affinity->cpubind)) ||
            (key == MEMBIND && !parser_choice(parser, bindings, COUNT_OF(bindings), &binding)) ||
            (key == DISTRIBUTE && !parse_distribution(parser, affinity)))
            return false;
    }
    affinity->membind = (enum resreq_membind)binding;
    return true;
}
