/* Compiles `select` to postfix by precedence climbing, checking types as it goes.
 *
 * Only brackets and signs recurse, and they are counted; a chain of operators is a loop. Two things
 * cannot be settled when they are read, and wait in their operand until an operator meets it:
 *
 * - A number with a unit, such as 16G, is converted once a resource on the other side gives the
 *   unit to convert to. Until then it is listed in `pending`.
 * - A string, or a word that is no resource, is text if it is compared with a string. As a
 *   condition it is a boolean's name, or a host's name, type or model. */
#include <assert.h>
#include <stdio.h>

#include "base/text.h"
#include "base/units.h"
#include "ontology/resreq_parser.h"

enum form {
    FORM_OTHER,
    FORM_RESOURCE, /* one name */
    FORM_LITERAL,  /* one constant, as written */
    FORM_WORD,     /* a constant string that had no quotes */
};

struct operand {
    enum value_type type;
    enum form form;
    struct slice text;
    size_t start;                   /* of its instructions */
    size_t first_pending;           /* its numbers run from here to the next operand's */
    const struct resource *measure; /* the resource whose unit it has, if any */
};

struct pending {
    struct token number;
    size_t instruction;
};

struct compiler {
    struct parser *parser;
    ARRAY(struct pending) pending;
    unsigned depth;
    unsigned value_wanted; /* by how many unfinished comparisons, sums and signs */
};

static const struct binary {
    const char *symbol;
    unsigned precedence;
    enum opcode opcode;
} binaries[] = {
    {"||", 1, OP_OR},       {"&&", 2, OP_AND}, {"==", 3, OP_EQUAL},   {"=", 3, OP_EQUAL},
    {"!=", 3, OP_UNEQUAL},  {"<", 4, OP_LESS}, {"<=", 4, OP_AT_MOST}, {">", 4, OP_GREATER},
    {">=", 4, OP_AT_LEAST}, {"+", 5, OP_ADD},  {"-", 5, OP_SUBTRACT}, {"*", 6, OP_MULTIPLY},
    {"/", 6, OP_DIVIDE},
};

static const struct binary *binary_of(struct token token)
{
    for (size_t i = 0; token.kind == TOKEN_SYMBOL && i < COUNT_OF(binaries); i++) {
        if (slice_is(token.text, binaries[i].symbol))
            return &binaries[i];
    }
    return NULL;
}

static bool takes_values(const struct binary *binary)
{
    return binary && binary->opcode != OP_OR && binary->opcode != OP_AND;
}

static void emit(struct compiler *compiler, enum opcode opcode, resource_id resource,
                 struct value constant)
{
    struct resreq *resreq = compiler->parser->resreq;
    ARRAY_PUSH(&resreq->select, (struct instruction){opcode, resource, constant});
    if (resource != RESOURCE_NONE)
        resreq_note(resreq, resource);
}

static void emit_operator(struct compiler *compiler, enum opcode opcode)
{
    emit(compiler, opcode, RESOURCE_NONE, value_unknown());
}

static struct instruction *first_instruction(struct compiler *compiler,
                                             const struct operand *operand)
{
    return &compiler->parser->resreq->select.items[operand->start];
}

static void extend(struct operand *operand, struct slice last)
{
    operand->text.size = (size_t)(last.data - operand->text.data) + last.size;
}

static struct operand begin_operand(const struct compiler *compiler)
{
    return (struct operand){.text = compiler->parser->token.text,
                            .start = compiler->parser->resreq->select.count,
                            .first_pending = compiler->pending.count};
}

/* Ends an operand that is one constant, written as `text`. */
static bool take_constant(struct compiler *compiler, struct operand *operand, struct slice text,
                          struct value constant)
{
    operand->type = constant.type;
    operand->form = FORM_LITERAL;
    operand->text = text;
    emit(compiler, OP_CONSTANT, RESOURCE_NONE, constant);
    parser_skip(compiler->parser, text);
    return true;
}

static struct value keep_string(struct compiler *compiler, struct slice text)
{
    return value_string(arena_copy(&compiler->parser->resreq->strings, text));
}

static bool take_word(struct compiler *compiler, struct operand *operand, struct slice word)
{
    take_constant(compiler, operand, word, keep_string(compiler, word));
    operand->form = FORM_WORD;
    return true;
}

static bool refuse_type(struct compiler *compiler, const struct operand *operand, const char *fix)
{
    static const char *const types[] = {[VALUE_BOOLEAN] = "true or false",
                                        [VALUE_NUMERIC] = "a number",
                                        [VALUE_STRING] = "a string"};
    struct parser *parser = compiler->parser;
    if (operand->form != FORM_WORD) {
        return parser_fail(parser, operand->text, "%s is %s; %s", TEXT_SHOWN(operand->text),
                           types[operand->type], fix);
    }
    resource_id id;
    parser->token = resreq_lex(operand->text);
    return parser_resource(parser, &id) && parser_unexpected(parser, "an operator");
}

/* Precondition: the operand's instructions are the last. */
static bool require_condition(struct compiler *compiler, struct operand *operand)
{
    struct parser *parser = compiler->parser;
    if (operand->type == VALUE_BOOLEAN)
        return true;
    if (operand->form < FORM_LITERAL || compiler->pending.count > operand->first_pending) {
        return refuse_type(compiler, operand,
                           operand->type == VALUE_NUMERIC
                               ? "a condition must compare it, as with > 0"
                               : "a condition must compare it, with == or !=");
    }
    struct instruction *constant = first_instruction(compiler, operand);
    operand->type = VALUE_BOOLEAN;
    operand->form = FORM_OTHER;
    if (constant->constant.type == VALUE_NUMERIC) {
        constant->constant = value_boolean(constant->constant.number != 0);
        return true;
    }
    struct slice word = slice_of(constant->constant.string);
    resource_id id = schema_find(parser->schema, word);
    if (id != RESOURCE_NONE && schema_resource(parser->schema, id)->type == VALUE_BOOLEAN) {
        parser->resreq->select.count = operand->start;
        emit(compiler, OP_LOAD, id, value_unknown());
        return true;
    }
    if (!resreq_resolve_lone_word(parser, word, operand->text, &id))
        return false;
    emit(compiler, OP_LOAD, id, value_unknown());
    emit_operator(compiler, OP_EQUAL);
    return true;
}

static bool parse_expression(struct compiler *compiler, unsigned precedence, struct operand *left);
static bool parse_operand(struct compiler *compiler, struct operand *operand);

static bool parse_defined(struct compiler *compiler, struct operand *operand)
{
    struct parser *parser = compiler->parser;
    resource_id id;
    if (!parser_expect(parser, "(") || !parser_resource(parser, &id))
        return false;
    operand->type = VALUE_BOOLEAN;
    extend(operand, parser->token.text);
    emit(compiler, OP_DEFINED, id, value_unknown());
    return parser_expect(parser, ")");
}

static bool parse_word(struct compiler *compiler, struct operand *operand)
{
    struct parser *parser = compiler->parser;
    struct token token = parser->token;
    if (parser_accept(parser, "defined"))
        return parse_defined(compiler, operand);
    if (token_is(token, "true") || token_is(token, "false"))
        return take_constant(compiler, operand, token.text, value_boolean(token_is(token, "true")));
    resource_id id = parser_find(parser, token.text);
    struct entity host;
    struct slice bare = parser_bare(parser);
    if (id == RESOURCE_NONE && token_is(token, "not"))
        return parser_fail(parser, token.text, "'not' is no operator; write '!'");
    if (id == RESOURCE_NONE)
        return take_word(compiler, operand, bare);
    const struct resource *resource = schema_resource(parser->schema, id);
    /* A host such as gpu-01 is not the boolean `gpu`, less one. */
    if (resource->type != VALUE_NUMERIC && bare.size > token.text.size &&
        ontology_find(parser->ontology, ENTITY_HOST, bare, &host))
        return take_word(compiler, operand, bare);
    operand->type = resource->type;
    operand->form = FORM_RESOURCE;
    operand->measure = resource;
    emit(compiler, OP_LOAD, id, value_unknown());
    parser_advance(parser);
    return true;
}

/* `token` is a number, and the operand's text runs from its currency sign, if it has one. */
static bool parse_number(struct compiler *compiler, struct operand *operand, struct token token)
{
    extend(operand, token.text);
    bool has_unit = token.inner.size || operand->text.data != token.text.data;
    token.text = operand->text;
    if (has_unit)
        ARRAY_PUSH(&compiler->pending, (struct pending){token, operand->start});
    else if (!parser_amount(compiler->parser, token, NULL, &token.number))
        return false;
    return take_constant(compiler, operand, token.text,
                         (struct value){VALUE_NUMERIC, .number = token.number});
}

static bool parse_nested(struct compiler *compiler, struct operand *operand)
{
    struct parser *parser = compiler->parser;
    struct token opener = parser->token;
    parser_advance(parser);
    if (token_is(opener, "(")) {
        if (!parse_expression(compiler, 1, operand))
            return false;
        if (operand->form < FORM_LITERAL) {
            operand->text = opener.text;
            extend(operand, parser->token.text);
        }
        return parser_expect(parser, ")");
    }
    bool is_sign = !token_is(opener, "!");
    compiler->value_wanted += is_sign;
    if (!parse_operand(compiler, operand))
        return false;
    compiler->value_wanted -= is_sign;
    if (!is_sign) {
        if (!require_condition(compiler, operand))
            return false;
        emit_operator(compiler, OP_NOT);
    } else if (operand->type != VALUE_NUMERIC) {
        return refuse_type(compiler, operand, "a sign needs a number, and '!' negates a condition");
    } else if (token_is(opener, "-")) {
        emit(compiler, OP_SCALE, RESOURCE_NONE, value_number(-1));
    }
    struct slice last = operand->text;
    operand->form = FORM_OTHER;
    operand->text = opener.text;
    extend(operand, last);
    return true;
}

/* Where only a condition can stand, `login`, `cpu-01` and `10.0.0.1` are hosts, not numbers. */
static bool at_lone_host(const struct compiler *compiler)
{
    const struct parser *parser = compiler->parser;
    struct slice bare = parser_bare(parser);
    struct entity host;
    if (compiler->value_wanted || !ontology_find(parser->ontology, ENTITY_HOST, bare, &host))
        return false;
    struct token next = parser_token_after(parser, bare);
    while (token_is(next, ")"))
        next = parser_token_after(parser, next.text);
    return !takes_values(binary_of(next)) && !token_is(next, "(");
}

static bool parse_operand(struct compiler *compiler, struct operand *operand)
{
    struct parser *parser = compiler->parser;
    struct token token = parser->token;
    *operand = begin_operand(compiler);
    if (at_lone_host(compiler))
        return take_word(compiler, operand, parser_bare(parser));
    if (token.kind == TOKEN_WORD)
        return parse_word(compiler, operand);
    if (token.kind == TOKEN_STRING)
        return take_constant(compiler, operand, token.text, keep_string(compiler, token.inner));
    struct token number = token_is(token, "$") ? parser_token_after(parser, token.text) : token;
    if (number.kind == TOKEN_NUMBER)
        return parse_number(compiler, operand, number);
    if (!token_is(token, "(") && !token_is(token, "!") && !token_is(token, "-") &&
        !token_is(token, "+"))
        return parser_unexpected(parser, "a name, a number or a string");
    if (++compiler->depth > RESREQ_MAX_DEPTH)
        return parser_fail(parser, token.text, "the limit is %d levels of nesting",
                           RESREQ_MAX_DEPTH);
    bool ok = parse_nested(compiler, operand);
    compiler->depth--;
    return ok;
}

/* After a string resource and `==`, a bare word is text unless it names another string. */
static bool parse_right(struct compiler *compiler, const struct binary *binary,
                        const struct operand *left, struct operand *right)
{
    struct parser *parser = compiler->parser;
    if (left->form == FORM_RESOURCE && left->type == VALUE_STRING &&
        (binary->opcode == OP_EQUAL || binary->opcode == OP_UNEQUAL)) {
        struct slice bare = parser_bare(parser);
        resource_id id = parser_find(parser, bare);
        if (bare.size &&
            (id == RESOURCE_NONE || schema_resource(parser->schema, id)->type != VALUE_STRING)) {
            *right = begin_operand(compiler);
            take_word(compiler, right, bare);
            return !token_is(parser->token, ":") ||
                   parser_fail(parser, bare, "a string that holds ':' needs quotes");
        }
    }
    compiler->value_wanted += takes_values(binary);
    bool ok = parse_expression(compiler, binary->precedence + 1, right);
    compiler->value_wanted -= takes_values(binary);
    return ok;
}

/* Converts the numbers that wait in both operands, which are the last two. */
static bool settle_pending(struct compiler *compiler, const struct operand *left,
                           const struct resource *measure)
{
    struct instruction *program = compiler->parser->resreq->select.items;
    for (size_t i = left->first_pending; i < compiler->pending.count; i++) {
        const struct pending *pending = &compiler->pending.items[i];
        if (!parser_amount(compiler->parser, pending->number, measure,
                           &program[pending->instruction].constant.number))
            return false;
    }
    compiler->pending.count = left->first_pending;
    return true;
}

static const char *unit_of(const struct operand *operand)
{
    return operand->measure ? operand->measure->unit : NULL;
}

/* Brings the right operand to the unit of the left, where one can be converted to the other. */
static void match_units(struct compiler *compiler, const struct operand *left,
                        const struct operand *right)
{
    if (!unit_of(left) || !unit_of(right) || strcmp(unit_of(left), unit_of(right)) == 0)
        return;
    char one[32];
    snprintf(one, sizeof(one), "1 %s", unit_of(right));
    double factor;
    struct error unrelated;
    if (units_parse_in(slice_of(one), unit_of(left), &factor, &unrelated))
        emit(compiler, OP_SCALE, RESOURCE_NONE, value_number(factor));
}

static bool join_numbers(struct compiler *compiler, enum opcode opcode, struct operand *left,
                         const struct operand *right)
{
    bool is_product = opcode == OP_MULTIPLY || opcode == OP_DIVIDE;
    bool is_comparison = opcode <= OP_AT_LEAST;
    bool right_has_unit = unit_of(right) || compiler->pending.count > right->first_pending;
    bool left_has_unit = unit_of(left) || right->first_pending > left->first_pending;
    const struct resource *measure = unit_of(right) && !unit_of(left) ? right->measure
                                     : left->measure                  ? left->measure
                                                                      : right->measure;
    if (opcode != OP_MULTIPLY)
        match_units(compiler, left, right);
    /* In `mem > ncpus * 2G`, the unit comes from beyond the product. */
    if ((is_comparison || (measure && measure->unit)) && !settle_pending(compiler, left, measure))
        return false;
    bool is_ratio = is_product && right_has_unit && (left_has_unit || opcode == OP_DIVIDE);
    left->measure = is_comparison || is_ratio ? NULL : measure;
    left->type = is_comparison ? VALUE_BOOLEAN : VALUE_NUMERIC;
    return true;
}

/* LSF's `type == any` holds everywhere, and `type == local` wherever the type is the cluster's. */
static bool apply_special_word(struct compiler *compiler, const struct operand *name,
                               const struct operand *word, bool *always)
{
    struct parser *parser = compiler->parser;
    if (name->form != FORM_RESOURCE || word->form < FORM_LITERAL)
        return true;
    struct value *constant = &first_instruction(compiler, word)->constant;
    struct token token = resreq_lex(slice_of(constant->string));
    if (token.kind == TOKEN_TEMPLATE && strcmp(name->measure->name, "hname") == 0) {
        parser->token = token;
        parser_explain(parser, "a host's name");
        return parser_blame(parser, word->text);
    }
    if (strcmp(name->measure->name, "type") != 0 && strcmp(name->measure->name, "model") != 0)
        return true;
    *always = slice_is_any_case(slice_of(constant->string), "any");
    if (!slice_is_any_case(slice_of(constant->string), "local"))
        return true;
    const char *local;
    if (!resreq_resolve_local(parser, first_instruction(compiler, name)->resource, word->text,
                              &local))
        return false;
    *always = !local;
    *constant = keep_string(compiler, slice_of(local));
    return true;
}

static bool join_strings(struct compiler *compiler, struct operand *left,
                         const struct operand *right)
{
    const struct operand *word = left->form == FORM_WORD ? left : right;
    if (word->form == FORM_WORD && left->form != FORM_RESOURCE && right->form != FORM_RESOURCE)
        return refuse_type(compiler, word, "");
    bool always = false;
    if (!apply_special_word(compiler, left, right, &always) ||
        !apply_special_word(compiler, right, left, &always))
        return false;
    if (always) {
        struct instruction same = {OP_CONSTANT, RESOURCE_NONE, value_boolean(true)};
        *first_instruction(compiler, left) = *first_instruction(compiler, right) = same;
    }
    return true;
}

/* As in LSF, a boolean may be compared with 0 or 1. */
static void read_as_boolean(struct compiler *compiler, struct operand *operand)
{
    if (operand->form != FORM_LITERAL ||
        (!slice_is(operand->text, "0") && !slice_is(operand->text, "1")))
        return;
    first_instruction(compiler, operand)->constant = value_boolean(slice_is(operand->text, "1"));
    operand->type = VALUE_BOOLEAN;
}

static bool join_equals(struct compiler *compiler, enum opcode opcode, struct operand *left,
                        struct operand *right)
{
    if (left->type == VALUE_BOOLEAN || right->type == VALUE_BOOLEAN) {
        read_as_boolean(compiler, left);
        read_as_boolean(compiler, right);
    }
    if (left->type != right->type) {
        char fix[TEXT_SHOWN_BYTES + 64];
        const struct operand *odd =
            right->form == FORM_WORD && left->form != FORM_WORD ? right : left;
        snprintf(fix, sizeof(fix), "it cannot be compared with %s",
                 TEXT_SHOWN(odd == left ? right->text : left->text));
        return refuse_type(compiler, odd, fix);
    }
    if (left->type == VALUE_NUMERIC)
        return join_numbers(compiler, opcode, left, right);
    if (left->type == VALUE_STRING && !join_strings(compiler, left, right))
        return false;
    left->type = VALUE_BOOLEAN;
    return true;
}

static bool require_number(struct compiler *compiler, const struct operand *operand,
                           const struct binary *binary)
{
    if (operand->type == VALUE_NUMERIC)
        return true;
    char fix[96];
    snprintf(fix, sizeof(fix), "'%s' needs numbers%s", binary->symbol,
             operand->type == VALUE_STRING ? ", so use == or !="
             : operand->form == FORM_OTHER ? ", so join conditions with && or ||"
                                           : ", so write it alone or after '!'");
    return refuse_type(compiler, operand, fix);
}

static bool parse_binary(struct compiler *compiler, const struct binary *binary,
                         struct operand *left)
{
    struct operand right;
    if (!takes_values(binary)) {
        if (!require_condition(compiler, left) || !parse_right(compiler, binary, left, &right) ||
            !require_condition(compiler, &right))
            return false;
    } else if (binary->opcode == OP_EQUAL || binary->opcode == OP_UNEQUAL) {
        if (!parse_right(compiler, binary, left, &right) ||
            !join_equals(compiler, binary->opcode, left, &right))
            return false;
    } else if (!require_number(compiler, left, binary) ||
               !parse_right(compiler, binary, left, &right) ||
               !require_number(compiler, &right, binary) ||
               !join_numbers(compiler, binary->opcode, left, &right)) {
        return false;
    }
    emit_operator(compiler, binary->opcode);
    left->form = FORM_OTHER;
    extend(left, right.text);
    return true;
}

static bool parse_expression(struct compiler *compiler, unsigned precedence, struct operand *left)
{
    if (!parse_operand(compiler, left))
        return false;
    for (const struct binary *binary;
         (binary = binary_of(compiler->parser->token)) && binary->precedence >= precedence;) {
        parser_advance(compiler->parser);
        if (!parse_binary(compiler, binary, left))
            return false;
    }
    return true;
}

bool resreq_parse_select(struct parser *parser)
{
    if (parser_at_close(parser))
        return true;
    struct compiler compiler = {parser};
    struct operand whole;
    bool ok = resreq_check_colon_form(parser) && parse_expression(&compiler, 1, &whole);
    /* A stray symbol explains the fault better than the type of what came before it. */
    if (ok && whole.type != VALUE_BOOLEAN && parser->token.kind >= TOKEN_SYMBOL &&
        !parser_at_close(parser) && !token_is(parser->token, ","))
        ok = parser_unexpected(parser, "an operator");
    ok = ok && require_condition(&compiler, &whole);
    if (ok && whole.start > 0)
        emit_operator(&compiler, OP_AND);
    assert(!ok || compiler.pending.count == 0);
    ARRAY_FREE(&compiler.pending);
    parser_accept(parser, ",");
    return ok;
}
