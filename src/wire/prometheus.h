/* Reads Prometheus' text format, and OpenMetrics as far as it differs. Nothing here allocates.
 *
 * Reading has two steps, so that a line which nobody wants costs only the search for its end:
 * prometheus_next finds a line's name, and prometheus_sample reads the rest. Each line stands
 * alone, so a bad one does not spoil the page. */
#pragma once

#include "base/slice.h"

/* Set `rest` to the page and zero the others. */
struct prometheus_page {
    struct slice rest;
    struct slice name; /* of the current line; the same pointer while lines repeat a name */
    struct slice tail; /* what follows the name */
};

struct prometheus_sample {
    struct slice labels; /* well formed, without their braces */
    double value;        /* may be NaN or infinite */
};

struct prometheus_label {
    struct slice name;
    struct slice value; /* with its escapes */
};

/* Moves to the next line that starts with a name. False at the end, or at "# EOF". */
bool prometheus_next(struct prometheus_page *page);

/* Reads a line's tail, dropping any timestamp and exemplar. False if it is malformed. */
bool prometheus_sample(struct slice tail, struct prometheus_sample *sample);

/* Takes a metric's name off the front of *text; it is empty if there is none. */
struct slice prometheus_take_name(struct slice *text);

/* Takes {name="value",...} off the front of *text, if it starts with a brace. False if that is
 * malformed. */
bool prometheus_take_labels(struct slice *text, struct slice *labels);

/* Takes the first label off *labels. */
bool prometheus_next_label(struct slice *labels, struct prometheus_label *label);

/* The value of a label, with its escapes. Its data is NULL if there is no such label. */
struct slice prometheus_find_label(struct slice labels, struct slice name);

/* Writes a label's value to `out`, which has room for value.size bytes, and returns its size. */
size_t prometheus_unescape(struct slice value, char *out);

/* A decimal number, or NaN, Inf or Infinity in any letter case and with either sign. */
bool prometheus_parse_number(struct slice text, double *number);
