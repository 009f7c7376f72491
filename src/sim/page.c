#include "sim/page.h"

#include "base/text.h"
#include "sim/drawing.h"

enum {
    MOST_CHARTS = 16,
    MOST_ROWS = 200,
};

static const char head[] =
    "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" "
    "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">\n"
    "<link rel=\"icon\" href=\"data:,\">\n"
    "<style>\n"
    ":root { color-scheme: light dark; --paper: #fff; --ink: #1c2128; --faint: #59636e;\n"
    "  --rule: #d8dde3; --alarm: #c81e3a }\n"
    "@media (prefers-color-scheme: dark) { :root { --paper: #14171c; --ink: #e6e9ee;\n"
    "  --faint: #9aa4b0; --rule: #343b45; --alarm: #ff6b7d } }\n"
    "body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem; background: var(--paper);\n"
    "  color: var(--ink); font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere }\n"
    "h1 { font-size: 1.5rem; margin: 0 } h2 { font-size: 1.1rem; margin: 2rem 0 .4rem }\n"
    "p, th, small { color: var(--faint); font-weight: normal } p { margin: .2rem 0 }\n"
    ".wide { overflow-x: auto } svg { display: block; width: 100%; min-width: 44rem }\n"
    "table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }\n"
    "th, td { padding: .25rem .5rem; border-bottom: 1px solid var(--rule); text-align: right;\n"
    "  white-space: nowrap } tr > :first-child { text-align: left; padding-left: 0 }\n"
    "tfoot { font-weight: 600 } ul { padding-left: 1.2rem; margin: 0 }\n"
    ".key { display: flex; flex-wrap: wrap; gap: 0 1.1rem; font-size: 13px }\n"
    ".key i { display: inline-block; width: 11px; height: 11px; margin-right: 5px;\n"
    "  background: var(--c) } .key .capacity { height: 3px; border-top: 2px dashed var(--ink) }\n"
    ".key .mark { width: 2px; background: var(--alarm) }\n"
    "text { fill: var(--faint); font-size: 12px } .caption { fill: var(--ink) }\n"
    ".area { fill: var(--c); shape-rendering: crispEdges } .grid { stroke: var(--rule) }\n"
    ".capacity { fill: none; stroke: var(--ink); stroke-width: 1.5; stroke-dasharray: 5 3 }\n"
    ".mark { stroke: var(--alarm); stroke-width: 2 }\n"
    ".s0 { --c: #3b7dd8 } .s1 { --c: #eda32b } .s2 { --c: #1f9e7a } .s3 { --c: #c873b4 }\n"
    ".s4 { --c: #74c3ea } .s5 { --c: #c9592b } .s6 { --c: #b5c94c } .s7 { --c: #7559c4 }\n"
    ".s8 { --c: #8d96a1 }\n"
    "</style>\n";

/* Users' text goes only between tags, never into an attribute. */
static void write_element(struct buffer *out, const char *tag, struct slice text)
{
    struct buffer printable = {0};
    text_append_printable(&printable, text);
    buffer_printf(out, "<%s>", tag);
    for (const char *next = buffer_text(&printable); *next; next++) {
        if (strchr("<>&", *next))
            buffer_printf(out, "&#%d;", *next);
        else
            buffer_append(out, next, 1);
    }
    buffer_printf(out, "</%s>", tag);
    buffer_free(&printable);
}

/* Each part of the text ends in NUL. Frees it. */
static void write_elements(struct buffer *out, const char *tag, struct buffer *parts)
{
    for (struct slice rest = buffer_slice(parts); rest.size;)
        write_element(out, tag, slice_cut(&rest, '\0'));
    buffer_free(parts);
}

static void write_row(const struct sim_summary *summary, const struct summary_row *row,
                      struct buffer *out)
{
    struct buffer cells = {0};
    summary_format_row(summary, row, &cells);
    buffer_append_text(out, "<tr>");
    write_elements(out, row ? "td" : "th", &cells);
    buffer_append_text(out, "</tr>\n");
}

static void write_table(const struct sim_summary *summary, struct buffer *out)
{
    size_t count = summary->consumers.count;
    buffer_append_text(out, "<h2>Consumers</h2>\n<div class=\"wide\"><table>\n<thead>");
    write_row(summary, NULL, out);
    buffer_append_text(out, "</thead><tbody>\n");
    for (size_t i = 0; i < count && i < MOST_ROWS; i++)
        write_row(summary, &summary->consumers.items[i], out);
    buffer_append_text(out, "</tbody><tfoot>");
    write_row(summary, &summary->total, out);
    buffer_append_text(out, "</tfoot></table></div>\n");
    if (count > MOST_ROWS)
        buffer_printf(out, "<p>And %zu more, which --json lists.</p>\n", count - MOST_ROWS);
}

static void write_key(const struct chart *chart, struct buffer *out)
{
    buffer_append_text(out, "<div class=\"key\">");
    for (int i = 0; i < CHART_SERIES; i++) {
        struct slice consumer = chart->series[i].consumer;
        if (!chart->series[i].is_drawn)
            continue;
        buffer_printf(out, "<div><i class=\"s%d\"></i>", i);
        write_element(out, "span", consumer.size ? consumer : SLICE("all others"));
        buffer_append_text(out, "</div>");
    }
    buffer_append_text(out, "<div><i class=\"capacity\"></i>capacity</div>"
                            "<div><i class=\"mark\"></i>evictions</div></div>\n");
}

static void write_chart(const struct sim *sim, const struct sim_summary *summary, uint32_t group,
                        enum asset asset, struct buffer *out)
{
    const struct config *config = sim->config;
    const struct diary_group *entry = &sim->diary.groups.items[group];
    const char *unit = asset == ASSET_GPU ? "GPUs" : "CPUs";
    bool by_calendar = config->governance.plans.count || config->scenario.start_ms;
    struct chart *chart = chart_make(sim, summary, group, asset);
    char *heading = text_format("Group %s: %s", config->governance.groups.items[group].name, unit);
    write_element(out, "h2", slice_of(heading));
    if (entry->offered.of[asset] > 0)
        buffer_printf(out, "<p>%.1f%% of its capacity was held.</p>\n",
                      100 * summary_share(&entry->used, &entry->offered, asset));
    write_key(chart, out);
    buffer_append_text(out, "<div class=\"wide\">");
    drawing_write(chart, unit, by_calendar ? config->scenario.start_ms : -1, out);
    buffer_append_text(out, "</div>\n");
    free(heading);
    free(chart);
}

static void write_charts(const struct sim *sim, const struct sim_summary *summary,
                         struct buffer *out)
{
    unsigned *subjects = chart_subjects(sim);
    size_t count = 0;
    for (uint32_t group = 0; group < sim->diary.groups.count; group++) {
        ASSET_EACH (asset) {
            if (subjects[group] & ASSET_BIT(asset) && ++count <= MOST_CHARTS)
                write_chart(sim, summary, group, asset, out);
        }
    }
    if (count > MOST_CHARTS)
        buffer_printf(out, "<p>%zu more charts are left out; --json has every group's use.</p>\n",
                      count - MOST_CHARTS);
    free(subjects);
}

void page_write(struct sim *sim, const struct sim_summary *summary, const char *title,
                struct buffer *out)
{
    struct buffer text = {0};
    buffer_append_text(out, head);
    write_element(out, "title", slice_of(title));
    write_element(out, "h1", slice_of(title));
    summary_format_ending(sim, &text);
    write_elements(out, "p", &text);
    write_charts(sim, summary, out);
    write_table(summary, out);
    for (const struct summary_list *list = summary_lists; list->title; list++) {
        if (!summary->total.states[list->state])
            continue;
        summary_format_jobs(sim, list->state, &text);
        buffer_printf(out, "<h2>%s</h2>\n<ul>", list->title);
        write_elements(out, "li", &text);
        buffer_append_text(out, "</ul>\n");
    }
    buffer_append_text(out, "</html>\n");
}
