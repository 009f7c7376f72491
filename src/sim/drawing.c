/*     evictions    |  | |
 *                 +----------------+   capacity
 *     held        |   stacked      |
 *                 +----------------+
 *     waiting     |   stacked      |   on a scale of its own
 *                 +----------------+
 *                 0    1h    2h
 */
#include "sim/drawing.h"

#include <inttypes.h>
#include <math.h>

#include "base/units.h"

enum {
    COLUMN_WIDTH = 2,
    LEFT = 64,
    RIGHT = LEFT + COLUMN_WIDTH * CHART_COLUMNS,
    WIDTH = RIGHT + 32,
    MARKS_BASE = 38,
    MARKS_HEIGHT = 14,
    HELD_BASE = 246,
    HELD_HEIGHT = 200,
    WAITING_BASE = 356,
    WAITING_HEIGHT = 76,
    AXIS_HEIGHT = 26,
    MOST_TIME_LABELS = 9,
};

struct panel {
    int base, height;
    double most;
};

static double height_in(const struct panel *panel, double amount)
{
    return round(10 * (panel->base - panel->height * amount / panel->most)) / 10;
}

/* A path that steps along the levels, from left to right. */
static void write_steps(const struct panel *panel, const double levels[CHART_COLUMNS],
                        struct buffer *out)
{
    double y = height_in(panel, levels[0]);
    buffer_printf(out, "M%d %g", LEFT, y);
    for (int column = 1; column < CHART_COLUMNS; column++) {
        double next = height_in(panel, levels[column]);
        if (next != y)
            buffer_printf(out, "H%dV%g", LEFT + COLUMN_WIDTH * column, next);
        y = next;
    }
    buffer_printf(out, "H%d", RIGHT);
}

/* The sum of the first so many series. Returns its peak. */
static double stack(const struct chart *chart, bool is_waiting, int count,
                    double levels[CHART_COLUMNS])
{
    double peak = 0;
    for (int column = 0; column < CHART_COLUMNS; column++) {
        levels[column] = 0;
        for (int i = 0; i < count; i++)
            levels[column] +=
                (is_waiting ? chart->series[i].waiting : chart->series[i].held)[column];
        peak = fmax(peak, levels[column]);
    }
    return peak;
}

/* The tallest goes first, and each of the others is painted over it. */
static void write_stack(const struct chart *chart, bool is_waiting, const struct panel *panel,
                        struct buffer *out)
{
    double levels[CHART_COLUMNS];
    for (int i = CHART_SERIES - 1; i >= 0; i--) {
        if (!chart->series[i].is_drawn || stack(chart, is_waiting, i + 1, levels) <= 0)
            continue;
        buffer_printf(out, "<path class=\"area s%d\" d=\"", i);
        write_steps(panel, levels, out);
        buffer_printf(out, "V%dH%dZ\"/>\n", panel->base, LEFT);
    }
}

/* The least of 1, 2, 5, 10, ... that divides `most` into no more than `count` parts. */
static double round_step(double most, int count)
{
    double power = pow(10, floor(log10(most / count)));
    double ratio = most / count / power;
    return power * (ratio <= 1 ? 1 : ratio <= 2 ? 2 : ratio <= 5 ? 5 : 10);
}

static void write_scale(const struct panel *panel, int parts, struct buffer *out)
{
    double step = round_step(panel->most, parts);
    step = panel->most >= 1 ? fmax(step, 1) : step;
    for (int i = 0; i * step <= panel->most; i++) {
        double amount = i * step, y = height_in(panel, amount);
        double unit = amount >= 1e6 ? 1e6 : amount >= 1e4 ? 1e3 : 1;
        buffer_printf(out,
                      "<path class=\"grid\" d=\"M%d %gH%d\"/>"
                      "<text x=\"%d\" y=\"%g\" text-anchor=\"end\">%g%s</text>\n",
                      LEFT - 4, y, RIGHT, LEFT - 8, y + 4, amount / unit,
                      unit == 1e6   ? "M"
                      : unit == 1e3 ? "k"
                                    : "");
    }
}

static int64_t time_step_ms(int64_t span_ms)
{
    static const int64_t seconds[] = {1,   2,   5,    10,   15,   30,    60,    120,  300,
                                      600, 900, 1800, 3600, 7200, 10800, 21600, 43200};
    for (size_t i = 0; i < COUNT_OF(seconds); i++) {
        if (span_ms <= 1000 * seconds[i] * MOST_TIME_LABELS)
            return 1000 * seconds[i];
    }
    return PLAN_DAY_MS *
           llround(fmax(1, round_step((double)span_ms / (double)PLAN_DAY_MS, MOST_TIME_LABELS)));
}

static void write_times(int64_t span_ms, int64_t week_ms, int base, struct buffer *out)
{
    static const char *const days[] = {"Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"};
    int64_t step_ms = time_step_ms(span_ms);
    bool by_calendar = week_ms >= 0 && step_ms >= 60000 && step_ms <= PLAN_DAY_MS;
    int64_t first_ms = by_calendar ? (step_ms - week_ms % step_ms) % step_ms : 0;
    for (int64_t ms = first_ms; ms <= span_ms; ms += step_ms) {
        double x = LEFT + round((RIGHT - LEFT) * (double)ms / (double)span_ms);
        int64_t minutes = (week_ms + ms) / 60000;
        buffer_printf(out,
                      "<path class=\"grid\" d=\"M%g %dv5\"/>"
                      "<text x=\"%g\" y=\"%d\" text-anchor=\"middle\">",
                      x, base, x, base + 19);
        if (by_calendar)
            buffer_printf(out, "%s %02d:%02d", days[minutes / 1440 % 7], (int)(minutes / 60 % 24),
                          (int)(minutes % 60));
        else
            units_format_duration(out, ms);
        buffer_append_text(out, "</text>\n");
    }
}

/* A mark is taller for more, and its title has the number. */
static void write_evictions(const struct chart *chart, struct buffer *out)
{
    int64_t most = 0;
    for (int column = 0; column < CHART_COLUMNS; column++)
        most = chart->evictions[column] > most ? chart->evictions[column] : most;
    for (int column = 0; column < CHART_COLUMNS; column++) {
        int64_t count = chart->evictions[column];
        if (count)
            buffer_printf(out,
                          "<path class=\"mark\" d=\"M%d %dv-%.0f\"><title>%" PRId64
                          " evicted</title></path>\n",
                          LEFT + COLUMN_WIDTH * column + 1, MARKS_BASE,
                          5 + (MARKS_HEIGHT - 5) * (double)count / (double)most, count);
    }
}

static void write_caption(int y, const char *unit, const char *what, struct buffer *out)
{
    buffer_printf(out, "<text class=\"caption\" x=\"%d\" y=\"%d\">%s %s</text>\n", LEFT, y, unit,
                  what);
}

void drawing_write(const struct chart *chart, const char *unit, int64_t week_ms, struct buffer *out)
{
    double levels[CHART_COLUMNS];
    struct panel held = {HELD_BASE, HELD_HEIGHT,
                         fmax(1, stack(chart, false, CHART_SERIES, levels))};
    struct panel waiting = {WAITING_BASE, WAITING_HEIGHT, stack(chart, true, CHART_SERIES, levels)};
    for (int column = 0; column < CHART_COLUMNS; column++)
        held.most = fmax(held.most, chart->capacity[column]);
    int base = waiting.most > 0 ? WAITING_BASE : HELD_BASE;
    buffer_printf(out,
                  "<svg viewBox=\"0 0 %d %d\" role=\"img\" "
                  "aria-label=\"%s held and awaited over time, by consumer\">\n",
                  WIDTH, base + AXIS_HEIGHT, unit);
    write_caption(MARKS_BASE - MARKS_HEIGHT - 8, unit, "held", out);
    write_scale(&held, 5, out);
    write_stack(chart, false, &held, out);
    buffer_append_text(out, "<path class=\"capacity\" d=\"");
    write_steps(&held, chart->capacity, out);
    buffer_append_text(out, "\"/>\n");
    write_evictions(chart, out);
    if (waiting.most > 0) {
        write_caption(WAITING_BASE - WAITING_HEIGHT - 8, unit, "that waiting jobs ask for", out);
        write_scale(&waiting, 3, out);
        write_stack(chart, true, &waiting, out);
    }
    write_times(chart->span_ms, week_ms, base, out);
    buffer_append_text(out, "</svg>\n");
}
