/* Amounts as people write them in files and flags. White space around an amount or before its
 * unit is fine. An error quotes the text and shows a form that would do. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

#define UNITS_MIB (INT64_C(1) << 20)

/* A finite decimal number such as -1.5e3, with nothing else. */
bool units_parse_number(struct slice text, double *number);

bool units_parse_integer(struct slice text, int64_t least, int64_t most, int64_t *integer,
                         struct error *error);

/* A count of CPUs or devices, not negative, in thousandths: "0.25" is 250. "10k" is a count. */
bool units_parse_milli(struct slice text, int64_t *milli, struct error *error);

/* KB MB GB TB PB are decimal. Ki Mi..., KiB MiB... and bare K M... are binary. Any letter case.
 * Only zero may go without a unit. */
bool units_parse_size(struct slice text, int64_t *bytes, struct error *error);

/* "500ms", "90s", "1h30m", "1.5h", "7d". Only zero may go without a unit. */
bool units_parse_duration(struct slice text, int64_t *ms, struct error *error);

/* A number in `unit` (which may be NULL), from a bare number, a count ("100k"), or an amount in any
 * unit of the same dimension: sizes, rates ("GB/s", "Gbps"), times, "W", "Hz", "%", "$10". */
bool units_parse_in(struct slice text, const char *unit, double *number, struct error *error);

/* Whether `name` is a unit of any dimension, in any letter case. */
bool units_is_known(struct slice name);

/* How many bytes one `unit` is, or 0 if it is not a unit of size. */
double units_size_of(const char *unit);

/* Short forms for people: "1.5GiB", "1h30m", "0.25". */
void units_format_size(struct buffer *out, int64_t bytes);
void units_format_duration(struct buffer *out, int64_t ms);
void units_format_milli(struct buffer *out, int64_t milli);
