/* The indexes of an array of jobs, as in "0-99", "1,3,5-9:2", or "0-99%8" for eight at a time. */
#pragma once

#include <stdint.h>

#include "base/array.h"
#include "base/error.h"
#include "base/slice.h"

enum {
    INDEXES_MAX_COUNT = 10000,
    INDEXES_MAX_INDEX = 999999999,
};

struct indexes {
    ARRAY(int64_t) all; /* rising, and at least one */
    int64_t limit;      /* 0 for none */
};

/* On success the caller frees `all`. */
bool indexes_parse(struct slice text, struct indexes *indexes, struct error *error);

struct request;

/* Whether a request's array, if it has one, can be read, and its jobs can be named. */
bool indexes_check(const struct request *request, struct error *error);
