/* A job's labels, kept as one string: a line "KEY=VALUE" for each, in order of key. So equal sets
 * are equal strings. NULL is no labels. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    LABELS_MAX_COUNT = 32,
    LABELS_MAX_KEY_BYTES = 63,
    LABELS_MAX_VALUE_BYTES = 255,
};

bool labels_check_key(struct slice key, struct error *error);

/* Adds "KEY=VALUE". A key may not be given twice. */
bool labels_add(char **labels, struct slice pair, struct error *error);

void labels_remove(char **labels, struct slice key);

/* An empty slice if there is no such key. */
struct slice labels_get(const char *labels, struct slice key);

/* As a map of strings; and adding those of such a map. */
void labels_encode(const char *labels, struct buffer *out);
bool labels_decode(char **labels, struct slice map, struct error *error);

/* Appends such a map for people to read: "project=llm, team=vision". */
void labels_format(struct buffer *out, struct slice map);
