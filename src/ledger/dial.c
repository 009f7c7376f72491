#include "ledger/dial.h"

#include "ledger/calendar.h"
#include "wire/msgpack.h"

enum {
    RECENT_KNOTS = 8
};

void dial_free(struct dial *dial)
{
    ARRAY_FREE(&dial->knots);
}

/* How many knots are at or before that time. */
static size_t count_until(const struct dial *dial, int64_t at_ms)
{
    size_t low = 0;
    size_t high = dial->knots.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (dial->knots.items[middle].at_ms <= at_ms)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

double dial_read(const struct dial *dial, int64_t at_ms)
{
    size_t count = count_until(dial, at_ms);
    if (!count)
        return dial->knots.count ? dial->knots.items[0].reading : 0;
    const struct dial_knot *knot = &dial->knots.items[count - 1];
    double elapsed_ms = (double)(at_ms - knot->at_ms);
    if (count < dial->knots.count)
        return knot->reading + (knot[1].reading - knot->reading) * elapsed_ms /
                                   (double)(knot[1].at_ms - knot->at_ms);
    double driven = dial->driver && dial->gearing > 0
                        ? dial_read(dial->driver, at_ms) - dial->driver_reading
                        : 0;
    return knot->reading + dial->rate * elapsed_ms + dial->gearing * driven;
}

static void thin(struct dial *dial)
{
    size_t kept = 1;
    for (size_t i = 1; i < dial->knots.count; i++) {
        struct dial_knot knot = dial->knots.items[i];
        if (knot.at_ms % CALENDAR_DAY_MS == 0 || i + RECENT_KNOTS >= dial->knots.count)
            dial->knots.items[kept++] = knot;
    }
    dial->knots.count = kept;
}

/* All are read before any is added, since the last knot is what readings start from. */
static void add_knots(struct dial *dial, int64_t last_ms, int64_t now_ms)
{
    ARRAY(struct dial_knot) passed = {0};
    for (int64_t at_ms = last_ms; at_ms < now_ms;) {
        int64_t midnight_ms = calendar_next_midnight_ms(at_ms);
        at_ms = midnight_ms < now_ms ? midnight_ms : now_ms;
        ARRAY_PUSH(&passed, (struct dial_knot){at_ms, dial_read(dial, at_ms)});
    }
    ARRAY_EACH (knot, &passed)
        ARRAY_PUSH(&dial->knots, *knot);
    ARRAY_FREE(&passed);
    thin(dial);
}

bool dial_set(struct dial *dial, int64_t now_ms, double rate, double gearing)
{
    if (rate == dial->rate && gearing == dial->gearing)
        return false;
    if (dial->knots.count)
        add_knots(dial, dial->knots.items[dial->knots.count - 1].at_ms, now_ms);
    else
        ARRAY_PUSH(&dial->knots, (struct dial_knot){now_ms, 0});
    dial->rate = rate;
    dial->gearing = gearing;
    if (dial->driver)
        dial->driver_reading =
            dial_read(dial->driver, dial->knots.items[dial->knots.count - 1].at_ms);
    return true;
}

void dial_forget(struct dial *dial, int64_t before_ms)
{
    size_t count = count_until(dial, before_ms);
    if (count < 2)
        return;
    dial->knots.count -= count - 1;
    memmove(dial->knots.items, dial->knots.items + count - 1,
            dial->knots.count * sizeof(*dial->knots.items));
}

void dial_encode(const struct dial *dial, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_double(msgpack_field(map, "rate"), dial->rate);
    msgpack_put_double(msgpack_field(map, "gearing"), dial->gearing);
    msgpack_put_double(msgpack_field(map, "driver_reading"), dial->driver_reading);
    struct msgpack_open knots = msgpack_begin_array(msgpack_field(map, "knots"));
    ARRAY_EACH (knot, &dial->knots) {
        msgpack_put_int(msgpack_item(knots), knot->at_ms);
        msgpack_put_double(msgpack_item(knots), knot->reading);
    }
}

bool dial_decode(struct dial *dial, struct slice map)
{
    dial->rate = msgpack_number(msgpack_get(map, "rate"), 0);
    dial->gearing = msgpack_number(msgpack_get(map, "gearing"), 0);
    dial->driver_reading = msgpack_number(msgpack_get(map, "driver_reading"), 0);
    int64_t last_ms = -1;
    for (struct slice rest = msgpack_items(msgpack_get(map, "knots")), reading; rest.size;) {
        int64_t at_ms;
        if (!msgpack_take_int(&rest, CALENDAR_LAST_DAY * CALENDAR_DAY_MS, &at_ms) ||
            at_ms <= last_ms || !msgpack_take(&rest, &reading))
            return false;
        ARRAY_PUSH(&dial->knots, (struct dial_knot){at_ms, msgpack_number(reading, 0)});
        last_ms = at_ms;
    }
    return msgpack_is(map, MSGPACK_MAP);
}
