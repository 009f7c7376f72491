/* A running total, like the dial of an electricity meter. What a member owes for some stretch of
 * time is the difference of two readings, so nothing is done for it while it runs.
 *
 * A dial turns at its own rate, plus a part of the turning of another, its driver. It remembers its
 * readings at each midnight and at its last few changes. Between those it interpolates, which only
 * an end that is reported late needs. A zeroed dial stands at 0. */
#pragma once

#include <stdint.h>

#include "base/array.h"
#include "base/buffer.h"

struct dial_knot {
    int64_t at_ms;
    double reading;
};

struct dial {
    const struct dial *driver; /* or NULL */
    double rate;               /* for each millisecond */
    double gearing;
    double driver_reading;         /* at the last knot */
    ARRAY(struct dial_knot) knots; /* by rising time */
};

void dial_free(struct dial *dial);

double dial_read(const struct dial *dial, int64_t at_ms);

/* Changes how it turns from now on. False if that is no change. */
bool dial_set(struct dial *dial, int64_t now_ms, double rate, double gearing);

/* Says that it will not be read at any earlier time. */
void dial_forget(struct dial *dial, int64_t before_ms);

/* All but its driver. Decoding is into a dial that has never been set. */
void dial_encode(const struct dial *dial, struct buffer *out);
bool dial_decode(struct dial *dial, struct slice map);
