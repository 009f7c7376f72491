/* What a resReq compiles to. Private to the compiler and the evaluator.
 *
 * `select` is a postfix program that has been type-checked, so running it is one loop over a stack
 * of fixed size, however long the chains of operators are. */
#pragma once

#include "base/arena.h"
#include "ontology/resreq_needs.h"

enum {
    /* Inside each pair of brackets, one operand may wait at each level of precedence. */
    RESREQ_STACK_SIZE = 6 * (RESREQ_MAX_DEPTH + 1) + 2,
};

enum opcode {
    /* These push. */
    OP_CONSTANT,
    OP_LOAD,
    OP_DEFINED,
    /* These replace the top. */
    OP_NOT,
    OP_SCALE,
    /* These replace the top two. */
    OP_OR,
    OP_AND,
    OP_EQUAL,
    OP_UNEQUAL,
    OP_LESS,
    OP_AT_MOST,
    OP_GREATER,
    OP_AT_LEAST,
    OP_ADD,
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_DIVIDE,
};

struct instruction {
    enum opcode opcode;
    resource_id resource;  /* of LOAD and DEFINED */
    struct value constant; /* of CONSTANT, or the factor of SCALE */
};

struct order_key {
    resource_id resource;
    bool highest_first;
};

struct resreq {
    ARRAY(struct instruction) select; /* empty to select everything */
    ARRAY(struct order_key) order;
    ARRAY(resource_id) resources;
    struct resreq_needs needs;
    const char *other_section;
    struct arena strings;
};

/* Lower is better, and an unknown value ranks last. */
double resreq_rank(struct order_key key, const struct resreq_subject *subject);
