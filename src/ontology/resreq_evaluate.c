/* Runs `select` and `order`, with no allocation.
 *
 * A condition is the set of outcomes that it can have: {true}, {false}, neither for unknown, and
 * both for one that depends on a value which is left open. The same rules then give SQL's logic of
 * three values, and tell whether a select could ever become true. */
#include <assert.h>

#include "ontology/resreq_program.h"

enum {
    UNKNOWN = 0,
    CAN_BE_TRUE = 1,
    CAN_BE_FALSE = 2,
    OPEN = CAN_BE_TRUE | CAN_BE_FALSE,
};

struct item {
    enum value_type type;
    unsigned outcomes; /* for a known number or string, CAN_BE_TRUE */
    union {
        double number;
        const char *string;
    };
};

static const struct value *find_override(const struct resreq_subject *subject, resource_id resource)
{
    for (size_t i = 0; i < subject->override_count; i++) {
        if (subject->overrides[i].resource == resource)
            return &subject->overrides[i].value;
    }
    return NULL;
}

struct value resreq_subject_get(const struct resreq_subject *subject, resource_id resource)
{
    const struct value *override = find_override(subject, resource);
    return override ? *override : ontology_get(subject->ontology, subject->entity, resource);
}

static bool is_defined(const struct resreq_subject *subject, resource_id resource)
{
    const struct value *override = find_override(subject, resource);
    return override ? override->type != VALUE_UNKNOWN
                    : ontology_has(subject->ontology, subject->entity, resource);
}

static struct item condition(bool holds)
{
    return (struct item){VALUE_BOOLEAN, holds ? CAN_BE_TRUE : CAN_BE_FALSE};
}

static struct item item_of(struct value value)
{
    if (value.type == VALUE_NUMERIC)
        return (struct item){VALUE_NUMERIC, CAN_BE_TRUE, .number = value.number};
    if (value.type == VALUE_STRING)
        return (struct item){VALUE_STRING, CAN_BE_TRUE, .string = value.string};
    return value.type == VALUE_BOOLEAN ? condition(value.boolean) : (struct item){0};
}

static struct item load(const struct instruction *instruction, const struct resreq_subject *subject,
                        bool dynamic_is_open)
{
    if (instruction->opcode == OP_CONSTANT)
        return item_of(instruction->constant);
    if (dynamic_is_open &&
        schema_resource(ontology_schema(subject->ontology), instruction->resource)->interval_ms)
        return (struct item){.outcomes = OPEN};
    return instruction->opcode == OP_LOAD
               ? item_of(resreq_subject_get(subject, instruction->resource))
               : condition(is_defined(subject, instruction->resource));
}

static bool is_equal(struct item a, struct item b)
{
    if (a.type != b.type)
        return false;
    if (a.type == VALUE_STRING)
        return strcmp(a.string, b.string) == 0;
    return a.type == VALUE_NUMERIC ? a.number == b.number : a.outcomes == b.outcomes;
}

static struct item combine(enum opcode opcode, struct item a, struct item b)
{
    unsigned both = a.outcomes & b.outcomes;
    unsigned either = a.outcomes | b.outcomes;
    if (opcode == OP_AND)
        return (struct item){VALUE_BOOLEAN, (both & CAN_BE_TRUE) | (either & CAN_BE_FALSE)};
    if (opcode == OP_OR)
        return (struct item){VALUE_BOOLEAN, (either & CAN_BE_TRUE) | (both & CAN_BE_FALSE)};
    if (a.outcomes == UNKNOWN || b.outcomes == UNKNOWN)
        return (struct item){0};
    if (a.outcomes == OPEN || b.outcomes == OPEN)
        return (struct item){.outcomes = OPEN};
    switch (opcode) {
    case OP_EQUAL:
        return condition(is_equal(a, b));
    case OP_UNEQUAL:
        return condition(!is_equal(a, b));
    case OP_LESS:
        return condition(a.number < b.number);
    case OP_AT_MOST:
        return condition(a.number <= b.number);
    case OP_GREATER:
        return condition(a.number > b.number);
    case OP_AT_LEAST:
        return condition(a.number >= b.number);
    case OP_ADD:
        return item_of(value_number(a.number + b.number));
    case OP_SUBTRACT:
        return item_of(value_number(a.number - b.number));
    case OP_MULTIPLY:
        return item_of(value_number(a.number * b.number));
    default:
        assert(opcode == OP_DIVIDE);
        return b.number == 0 ? (struct item){0} : item_of(value_number(a.number / b.number));
    }
}

static bool run(const struct resreq *resreq, const struct resreq_subject *subject,
                bool dynamic_is_open)
{
    ARRAY_EACH (term, &resreq->needs.terms) {
        if (run(term->resreq, subject, dynamic_is_open))
            return true;
    }
    if (resreq->select.count == 0)
        return resreq->needs.terms.count == 0;
    struct item stack[RESREQ_STACK_SIZE];
    size_t size = 0;
    ARRAY_EACH (instruction, &resreq->select) {
        enum opcode opcode = instruction->opcode;
        if (opcode <= OP_DEFINED) {
            assert(size < RESREQ_STACK_SIZE);
            stack[size++] = load(instruction, subject, dynamic_is_open);
            continue;
        }
        assert(size > (opcode > OP_SCALE));
        struct item *top = &stack[size - 1];
        if (opcode == OP_NOT)
            top->outcomes = (top->outcomes & CAN_BE_TRUE) << 1 | top->outcomes >> 1;
        else if (opcode == OP_SCALE)
            *top = combine(OP_MULTIPLY, *top, item_of(instruction->constant));
        else
            stack[--size - 1] = combine(opcode, top[-1], *top);
    }
    assert(size == 1);
    return stack[0].outcomes & CAN_BE_TRUE;
}

bool resreq_selects(const struct resreq *resreq, const struct resreq_subject *subject)
{
    return run(resreq, subject, false);
}

bool resreq_could_select(const struct resreq *resreq, const struct resreq_subject *subject)
{
    return run(resreq, subject, true);
}

double resreq_rank(struct order_key key, const struct resreq_subject *subject)
{
    struct value value = resreq_subject_get(subject, key.resource);
    if (value.type != VALUE_NUMERIC)
        return INFINITY;
    return key.highest_first ? -value.number : value.number;
}

int resreq_compare(const struct resreq *resreq, const struct resreq_subject *a,
                   const struct resreq_subject *b)
{
    ARRAY_EACH (key, &resreq->order) {
        double rank_a = resreq_rank(*key, a);
        double rank_b = resreq_rank(*key, b);
        if (rank_a != rank_b)
            return rank_a < rank_b ? -1 : 1;
    }
    return 0;
}
