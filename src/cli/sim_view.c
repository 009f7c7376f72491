#include "cli/sim_view.h"

#include <ctype.h>
#include <stdio.h>

#include "cli/print.h"
#include "wire/msgpack_json.h"

static void add_row(struct table *table, const struct sim_summary *summary,
                    const struct summary_row *row)
{
    struct buffer cells = {0};
    table->columns = summary_format_row(summary, row, &cells);
    for (size_t i = 0; !row && i < cells.size; i++)
        cells.data[i] = (char)toupper((unsigned char)cells.data[i]);
    for (struct slice rest = buffer_slice(&cells); rest.size;)
        table_add(table, slice_cut(&rest, '\0'));
    buffer_free(&cells);
}

static void print_list(struct sim *sim, const struct summary_list *list)
{
    struct buffer lines = {0};
    summary_format_jobs(sim, list->state, &lines);
    if (lines.size)
        printf("\n%s:\n", list->title);
    for (struct slice rest = buffer_slice(&lines); rest.size;)
        printf("  %s\n", slice_cut(&rest, '\0').data);
    buffer_free(&lines);
}

void sim_view_print(struct sim *sim, const struct sim_summary *summary)
{
    struct buffer ending = {0};
    summary_format_ending(sim, &ending);
    printf("%s\n", buffer_text(&ending));
    buffer_free(&ending);
    if (!summary->total.jobs)
        return;
    struct table table = {0};
    add_row(&table, summary, NULL);
    ARRAY_EACH (row, &summary->consumers)
        add_row(&table, summary, row);
    if (summary->consumers.count > 1)
        add_row(&table, summary, &summary->total);
    putchar('\n');
    table_print(&table);
    for (const struct summary_list *list = summary_lists; list->title; list++)
        print_list(sim, list);
}

/* One job at a time, so that a million take no more memory than one. */
void sim_view_print_json(struct sim *sim, const struct sim_summary *summary)
{
    struct buffer value = {0}, json = {0};
    summary_describe(summary, sim, &value);
    msgpack_to_json(&json, buffer_slice(&value));
    fwrite(json.data, 1, json.size - strlen("}"), stdout);
    fputs(",\"jobs\":[", stdout);
    ARRAY_EACH (job, &sim->scheduler.jobs) {
        value.size = json.size = 0;
        summary_describe_job(sim, *job, &value);
        buffer_append_text(&json, job == sim->scheduler.jobs.items ? "\n" : ",\n");
        msgpack_to_json(&json, buffer_slice(&value));
        fwrite(json.data, 1, json.size, stdout);
    }
    fputs("\n]}\n", stdout);
    buffer_free(&json);
    buffer_free(&value);
}
