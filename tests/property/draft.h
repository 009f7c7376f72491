/* A request as it is being made up: its text, and beside that what the text is meant to say. */
#pragma once

#include <jansson.h>

#include "world.h"

/* What it takes for a need to make sense. */
enum {
    WITH_GPUS = 1 << 0,
    WITH_LINKS = 1 << 1,
    WITH_GANG = 1 << 2,
    WITH_FIXED = 1 << 3,
    WITH_NO_CPUS = 1 << 4,
    WITH_MEMORY = 1 << 5,
    WITH_FIXED_GANG = WITH_GANG | WITH_FIXED,
};

/* Without a path, the text is a resReq's section. */
struct need {
    const char *path, *text;
    unsigned topics, with;
    struct wants wants;
};

extern const struct need needs[];
extern const size_t need_count;

struct draft {
    struct world *world;
    struct wants *wants;
    struct part *part; /* the first */
    json_t *json;
    struct buffer sections; /* of the first part's resReq */
    struct buffer shared;   /* those that follow the braces */
    unsigned topics;        /* on which it has said something */
};

/* Sets the text at a path with dots. */
__attribute__((format(printf, 3, 4))) void draft_put(struct draft *draft, const char *path,
                                                     const char *format, ...);

/* invent_needs.c: adds a few needs, which may change its amounts. */
void invent_needs(struct draft *draft);
