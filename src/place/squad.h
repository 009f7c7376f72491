/* A gang's candidates, sorted by topology. Private to place/gang.c and place/filling.c. */
#pragma once

#include "place/gang.h"

struct post {
    const struct candidate *candidate;
    uint64_t kind; /* the hosts of one gang agree on it */
    /* Its domain at each reach; at REACH_HOST, its slot. With `cu` the units stand for the racks,
     * and there is nothing wider. */
    uint32_t ids[REACH_ANYWHERE];
    int64_t room; /* for members, within its span */
    int64_t tile; /* it takes a multiple of this, but for the gang's last members */
    int64_t taken;
    double key; /* for sorting */
    uint32_t turn;
    bool is_listed;
};

struct squad {
    const struct search *search;
    const struct formation *formation;
    int64_t members;
    ARRAY(struct post) posts;
    bool has_wishes; /* that differ */
    double spent;    /* by the gang's other parts */
    uint32_t *marks; /* by domain, for each value that must be unique, one after another */
    uint32_t stamp;
};

/* Posts that are next to each other. */
struct range {
    struct post *begin;
    struct post *end;
};

/* Takes from `rest` its first posts that agree on the domain at that reach, and all wider ones. */
struct range squad_next_run(struct range *rest, enum reach reach);

/* No more members than this can go there. */
int64_t squad_capacity(struct squad *squad, struct range range);

/* Sets each post's `taken` so that the range holds the whole gang by its rules, if it can. */
bool squad_fill(struct squad *squad, struct range range);
