#include "cli/sim_view.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "cli/print.h"
#include "wire/msgpack_json.h"

enum {
    MOST_JOBS_TOLD = 10 /* in each state */
};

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

static void print_job(struct sim *sim, struct job *job, int64_t others)
{
    struct buffer line = {0}, printable = {0};
    buffer_printf(&line, "%s (job %" PRId64 ", %s)", job->request.name, job->id, job_consumer(job));
    if (others)
        buffer_printf(&line, " and %" PRId64 " more of its copies", others);
    buffer_append_text(&line, ": ");
    scheduler_explain(&sim->scheduler, job, &line);
    text_append_printable(&printable, buffer_slice(&line));
    printf("  %s\n", buffer_text(&printable));
    buffer_free(&printable);
    buffer_free(&line);
}

/* The first of an entry's copies speaks for the rest. */
static void print_jobs(struct sim *sim, enum job_state state, int64_t count, const char *title)
{
    struct {
        struct job *first;
        int64_t count;
    } told[MOST_JOBS_TOLD] = {0};
    ARRAY_EACH (job, &sim->scheduler.jobs) {
        for (size_t i = 0; (*job)->state == state && i < MOST_JOBS_TOLD; i++) {
            told[i].first = told[i].first ? told[i].first : *job;
            if (sim_source(sim, told[i].first) == sim_source(sim, *job)) {
                told[i].count++;
                break;
            }
        }
    }
    if (count)
        printf("\n%s:\n", title);
    for (size_t i = 0; i < MOST_JOBS_TOLD && told[i].first; i++) {
        print_job(sim, told[i].first, told[i].count - 1);
        count -= told[i].count;
    }
    if (count)
        printf("  and %" PRId64 " more, which --json lists\n", count);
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
    print_jobs(sim, JOB_WAITING, summary->total.states[JOB_WAITING], "Still waiting");
    print_jobs(sim, JOB_REFUSED, summary->total.states[JOB_REFUSED], "Refused");
    print_jobs(sim, JOB_FAILED, summary->total.states[JOB_FAILED], "Failed");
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
