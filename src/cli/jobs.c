/* jobs, job, why, cancel and wake. */
#include <inttypes.h>
#include <math.h>
#include <time.h>

#include "base/units.h"
#include "cli/commands.h"
#include "cli/job_view.h"
#include "cli/print.h"
#include "cli/session.h"
#include "os/clock.h"
#include "request/labels.h"

static struct slice state_of(struct slice job)
{
    return msgpack_get_flag(job, "swapped") ? SLICE("swapped") : msgpack_get_bytes(job, "state");
}

static int64_t time_ms(struct slice job, const char *key, int64_t fallback)
{
    struct slice seconds = msgpack_get(job, key);
    return msgpack_is(seconds, MSGPACK_NIL) ? fallback : llround(1000 * msgpack_number(seconds, 0));
}

static void add_run_time(struct table *table, struct slice job)
{
    struct buffer cell = {0};
    int64_t started_ms = time_ms(job, "started_at", 0);
    if (started_ms && !job_view_is(job, "waiting"))
        units_format_duration(&cell, time_ms(job, "ended_at", clock_wall_ms()) - started_ms);
    table_take(table, &cell);
}

static void add_exit_code(struct table *table, struct slice job)
{
    struct buffer cell = {0};
    if (msgpack_is(msgpack_get(job, "exit_code"), MSGPACK_INT))
        buffer_printf(&cell, "%" PRId64, msgpack_get_int(job, "exit_code", 0));
    table_take(table, &cell);
}

static void add_hosts(struct table *table, struct slice job)
{
    struct buffer cell = {0};
    struct slice members = msgpack_get(job, "members");
    struct slice rest = msgpack_items(members);
    struct slice first;
    if (msgpack_take(&rest, &first))
        buffer_append_slice(&cell, msgpack_get_bytes(first, "host"));
    if (msgpack_count(members) > 1)
        buffer_printf(&cell, " +%zu", msgpack_count(members) - 1);
    table_take(table, &cell);
}

static void print_jobs(struct slice jobs)
{
    static const char *const titles[] = {"ID",   "NAME", "CONSUMER", "STATE",
                                         "TIME", "EXIT", "HOST",     "REASON"};
    static const char *const keys[] = {"id", "name", "consumer"};
    struct table table = {COUNT_OF(titles)};
    for (size_t i = 0; i < COUNT_OF(titles); i++)
        table_add(&table, slice_of(titles[i]));
    for (struct slice job; msgpack_take(&jobs, &job);) {
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            table_add(&table, msgpack_get_bytes(job, keys[i]));
        table_add(&table, state_of(job));
        add_run_time(&table, job);
        add_exit_code(&table, job);
        add_hosts(&table, job);
        struct slice reason = msgpack_get_bytes(job, "reason");
        table_add(&table, slice_cut(&reason, ';')); /* `why` has the rest */
    }
    table_print(&table);
}

int command_jobs(struct invocation *invocation, struct error *error)
{
    struct buffer jobs = {0};
    struct buffer params = {0};
    if (invocation->operands.count)
        session_name_job(&params, slice_of(invocation->operands.items[0]));
    bool ok = session_call_once(invocation, "jobs.list", buffer_slice(&params), &jobs, NULL, error);
    buffer_free(&params);
    if (ok && invocation->json)
        print_json_list(buffer_slice(&jobs));
    else if (ok && jobs.size)
        print_jobs(buffer_slice(&jobs));
    else if (ok)
        print_notice("there are no jobs; start one with `tutti run -- COMMAND`");
    buffer_free(&jobs);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

static void add_moment(struct table *table, struct slice job, const char *title, const char *key)
{
    time_t seconds = time_ms(job, key, 0) / 1000;
    struct tm parts;
    char text[64];
    if (seconds && strftime(text, sizeof(text), "%F %T %Z", localtime_r(&seconds, &parts))) {
        table_add(table, slice_of(title));
        table_add(table, slice_of(text));
    }
}

static void append_numbers(struct buffer *out, struct slice member, const char *key)
{
    struct slice rest = msgpack_items(msgpack_get(member, key));
    if (rest.size)
        buffer_printf(out, "  %s", key);
    const char *separator = " ";
    for (int64_t number; msgpack_take_int(&rest, INT64_MAX, &number); separator = ",")
        buffer_printf(out, "%s%" PRId64, separator, number);
}

/* As a shell would need it, so that it can be pasted. */
static void append_quoted(struct buffer *out, struct slice word)
{
    char *text = slice_copy(word);
    bool plain = word.size && !text[strcspn(text, " \t\n\"#$&'()*;<>?[\\]^`{|}~!")];
    buffer_append_text(out, plain ? "" : "'");
    for (const char *at = text; *at; at++)
        buffer_append_slice(out, *at == '\'' ? SLICE("'\\''") : (struct slice){at, 1});
    buffer_append_text(out, plain ? "" : "'");
    free(text);
}

static void add_request(struct table *table, struct slice encoded)
{
    struct request request;
    struct error ignored;
    struct buffer cell = {0};
    request_init(&request);
    if (request_restore(&request, encoded, &ignored)) {
        ARRAY_EACH (word, &request.command) {
            buffer_append_text(&cell, cell.size ? " " : "");
            append_quoted(&cell, slice_of(*word));
        }
        table_add(table, SLICE("command"));
        table_take(table, &cell);
        table_add(table, SLICE("workdir"));
        table_add(table, slice_of(request.workdir ? request.workdir : "/"));
        request_format_flags(&request, &cell);
        table_add(table, SLICE("asked for"));
        table_take(table, &cell);
    }
    request_free(&request);
}

static void add_after(struct table *table, struct slice job)
{
    struct buffer cell = {0};
    struct slice rest = msgpack_items(msgpack_get(job, "after"));
    for (struct slice id; msgpack_take(&rest, &id);) {
        buffer_append_text(&cell, cell.size ? "," : "");
        buffer_append_slice(&cell, msgpack_bytes(id));
    }
    if (cell.size) {
        table_add(table, SLICE("after"));
        table_take(table, &cell);
    }
}

static void add_requeued(struct table *table, struct slice job)
{
    struct slice rest = msgpack_items(msgpack_get(job, "requeued"));
    for (struct slice attempt, first; msgpack_take(&rest, &attempt);) {
        struct buffer cell = {0};
        struct slice stays = msgpack_get(attempt, "hosts"), others = msgpack_items(stays);
        buffer_append_text(&cell, "ran for ");
        units_format_duration(&cell,
                              time_ms(attempt, "ended_at", 0) - time_ms(attempt, "started_at", 0));
        if (msgpack_take(&others, &first))
            buffer_printf(&cell, " on %.*s", SLICE_ARGS(msgpack_get_bytes(first, "host")));
        if (others.size)
            buffer_printf(&cell, " +%zu", msgpack_count(stays) - 1);
        buffer_printf(&cell, ": %.*s", SLICE_ARGS(msgpack_get_bytes(attempt, "reason")));
        table_addf(table, "attempt %" PRId64, msgpack_get_int(attempt, "attempt", 0));
        table_take(table, &cell);
    }
}

static void print_job(struct slice job)
{
    static const char *const keys[] = {"id",       "name", "array", "service",
                                       "consumer", "user", "state", "reason"};
    struct table table = {2};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (msgpack_get_bytes(job, keys[i]).size) {
            table_add(&table, slice_of(keys[i]));
            table_add(&table,
                      strcmp(keys[i], "state") ? msgpack_get_bytes(job, keys[i]) : state_of(job));
        }
    }
    struct buffer labels = {0};
    labels_format(&labels, msgpack_get(job, "labels"));
    if (labels.size) {
        table_add(&table, SLICE("labels"));
        table_take(&table, &labels);
    }
    if (job_view_has_ended(job)) {
        table_add(&table, SLICE("exit code"));
        add_exit_code(&table, job);
    }
    add_request(&table, msgpack_get(job, "request"));
    add_after(&table, job);
    add_moment(&table, job, "submitted", "submitted_at");
    add_requeued(&table, job);
    add_moment(&table, job, "started", "started_at");
    add_moment(&table, job, "ended", "ended_at");
    struct slice rest = msgpack_items(msgpack_get(job, "members"));
    size_t rank = 0;
    for (struct slice member; msgpack_take(&rest, &member); rank++) {
        struct buffer cell = {0};
        buffer_append_slice(&cell, msgpack_get_bytes(member, "host"));
        append_numbers(&cell, member, "cpus");
        append_numbers(&cell, member, "gpus");
        if (msgpack_get(member, "mig").size)
            buffer_printf(&cell, ", mig%" PRId64, msgpack_get_int(member, "mig", 0));
        table_addf(&table, "rank %zu", rank);
        table_take(&table, &cell);
    }
    table_print(&table);
}

int command_job(struct invocation *invocation, struct error *error)
{
    struct session session;
    struct buffer job = {0};
    bool ok = session_open(&session, invocation, error) &&
              session_call_job(&session, "jobs.get", invocation->operands.items[0], &job, error);
    if (ok)
        (invocation->json ? print_json : print_job)(buffer_slice(&job));
    buffer_free(&job);
    session_close(&session);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

/* Every id is checked before any job is touched, and "last" is fixed as the job that it then means.
 */
int command_cancel(struct invocation *invocation, struct error *error)
{
    struct session session;
    struct buffer job = {0};
    ARRAY(char *) ids = {0};
    bool ok = session_open(&session, invocation, error);
    for (size_t i = 0; ok && i < invocation->operands.count; i++) {
        ok = session_call_job(&session, "jobs.get", invocation->operands.items[i], &job, error);
        if (ok && job_view_has_ended(buffer_slice(&job)))
            job_view_notice(buffer_slice(&job));
        else if (ok)
            ARRAY_PUSH(&ids, slice_copy(msgpack_get_bytes(buffer_slice(&job), "id")));
    }
    /* From the last, so that a waiting job does not start in the room that an earlier one leaves.
     */
    for (size_t i = ids.count; i-- > 0; free(ids.items[i]))
        ok = ok && session_call_job(&session, "jobs.cancel", ids.items[i], &job, error);
    ARRAY_FREE(&ids);
    buffer_free(&job);
    session_close(&session);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

int command_wake(struct invocation *invocation, struct error *error)
{
    struct session session;
    struct buffer job = {0};
    bool ok = session_open(&session, invocation, error) &&
              session_call_job(&session, "jobs.wake", invocation->operands.items[0], &job, error);
    if (ok)
        job_view_notice(buffer_slice(&job));
    buffer_free(&job);
    session_close(&session);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}
