/* drain, undrain, drains, give-up and forget. */
#include <math.h>
#include <poll.h>

#include "base/units.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "cli/session.h"
#include "os/clock.h"

enum {
    FIRST_PAUSE_MS = 20,
    LONGEST_PAUSE_MS = 1000,
    MOST_JOBS_SHOWN = 4,
};

static struct msgpack_open put_names(const struct invocation *invocation, struct buffer *params)
{
    struct msgpack_open map = msgpack_begin_map(params);
    if (!invocation->operands.count)
        return map;
    struct msgpack_open names = msgpack_begin_array(msgpack_field(map, "names"));
    ARRAY_EACH (name, &invocation->operands)
        msgpack_put_text(msgpack_item(names), *name);
    return map;
}

static void format_jobs(struct slice row, struct buffer *out)
{
    struct slice jobs = msgpack_get(row, "jobs"), rest = msgpack_items(jobs), id;
    size_t count = 0;
    while (count < MOST_JOBS_SHOWN && msgpack_take(&rest, &id))
        buffer_printf(out, "%s%.*s", count++ ? "," : "", SLICE_ARGS(msgpack_bytes(id)));
    if (rest.size)
        buffer_printf(out, " +%zu", msgpack_count(jobs) - count);
}

/* In whole seconds, and forward in time if `sign` is 1. It is empty for what lies the other way. */
static void add_distance(struct table *table, struct slice time, int sign)
{
    struct buffer cell = {0};
    double seconds = sign * (msgpack_number(time, NAN) - (double)clock_wall_ms() / 1000);
    if (seconds >= 0)
        units_format_duration(&cell, 1000 * llround(seconds));
    table_take(table, &cell);
}

static void print_drains(const struct invocation *invocation, struct slice rows)
{
    static const char *const titles[] = {"NAME", "STATE", "FOR",   "STOPS_IN",
                                         "JOBS", "BY",    "REASON"};
    if (invocation->json) {
        print_json_list(rows);
        return;
    }
    struct table table = {COUNT_OF(titles)};
    struct buffer cell = {0};
    for (size_t i = 0; i < COUNT_OF(titles); i++)
        table_add(&table, slice_of(titles[i]));
    for (struct slice row; msgpack_take(&rows, &row);) {
        table_add(&table, msgpack_get_bytes(row, "name"));
        table_add(&table, msgpack_get_bytes(row, "state"));
        add_distance(&table, msgpack_get(row, "since"), -1);
        add_distance(&table, msgpack_get(row, "deadline"), 1);
        format_jobs(row, &cell);
        table_take(&table, &cell);
        table_add(&table, msgpack_get_bytes(row, "by"));
        table_add(&table, msgpack_get_bytes(row, "reason"));
    }
    table_print(&table);
}

/* The first that has work left, or an empty slice. */
static struct slice find_busy(struct slice rows)
{
    for (struct slice row; msgpack_take(&rows, &row);) {
        if (msgpack_count(msgpack_get(row, "jobs")))
            return row;
    }
    return (struct slice){0};
}

static void tell_wait(struct slice row)
{
    struct buffer jobs = {0};
    format_jobs(row, &jobs);
    print_notice("waiting for job %s on %.*s%s; the drain goes on if you press Ctrl-C",
                 buffer_text(&jobs), SLICE_ARGS(msgpack_get_bytes(row, "name")),
                 slice_is(msgpack_get_bytes(row, "state"), "down")
                     ? ", which is down (see `tutti give-up --help`)"
                     : "");
    buffer_free(&jobs);
}

static bool check_still_drained(struct slice rows, struct error *error)
{
    for (struct slice row; msgpack_take(&rows, &row);) {
        if (!msgpack_get_bytes(row, "reason").size)
            return error_set(error, ERROR_FAILED, "%.*s was undrained meanwhile",
                             SLICE_ARGS(msgpack_get_bytes(row, "name")));
    }
    return true;
}

/* It asks again and again, and so outlasts any one broker. */
static bool await_rest(const struct invocation *invocation, struct session *session,
                       struct buffer *rows, struct error *error)
{
    struct buffer params = {0}, news = {0};
    struct slice busy = find_busy(buffer_slice(rows));
    bool ok = true, is_connected = true;
    put_names(invocation, &params);
    if (busy.size)
        tell_wait(busy);
    for (int pause_ms = FIRST_PAUSE_MS; ok && find_busy(buffer_slice(rows)).size; news.size = 0) {
        poll(NULL, 0, pause_ms);
        pause_ms = 2 * pause_ms < LONGEST_PAUSE_MS ? 2 * pause_ms : LONGEST_PAUSE_MS;
        is_connected =
            (is_connected || client_connect(&session->client, error)) &&
            client_call(&session->client, "drains.list", buffer_slice(&params), &news, NULL, error);
        if (is_connected) {
            rows->size = 0;
            buffer_append_slice(rows, buffer_slice(&news));
            ok = check_still_drained(buffer_slice(rows), error);
        } else {
            client_close(&session->client);
            ok = error->code == ERROR_UNAVAILABLE;
        }
    }
    buffer_free(&params);
    buffer_free(&news);
    return ok;
}

static int command_drain(struct invocation *invocation, struct error *error)
{
    struct buffer params = {0}, rows = {0};
    struct msgpack_open map = put_names(invocation, &params);
    msgpack_put_text(msgpack_field(map, "reason"), invocation_value(invocation, "reason"));
    msgpack_put_text(msgpack_field(map, "deadline"), invocation_value(invocation, "deadline"));
    struct session session;
    bool ok =
        session_open(&session, invocation, error) &&
        client_call(&session.client, "hosts.drain", buffer_slice(&params), &rows, NULL, error) &&
        (invocation_value(invocation, "no-wait") || await_rest(invocation, &session, &rows, error));
    session_close(&session);
    if (ok)
        print_drains(invocation, buffer_slice(&rows));
    buffer_free(&params);
    buffer_free(&rows);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

static int call_and_print(const struct invocation *invocation, const char *method,
                          struct error *error)
{
    struct buffer params = {0}, rows = {0};
    put_names(invocation, &params);
    bool ok = session_call_once(invocation, method, buffer_slice(&params), &rows, NULL, error);
    if (ok && (rows.size || invocation->json))
        print_drains(invocation, buffer_slice(&rows));
    else if (ok)
        print_notice("nothing is drained");
    buffer_free(&params);
    buffer_free(&rows);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

static int command_undrain(struct invocation *invocation, struct error *error)
{
    return call_and_print(invocation, "hosts.undrain", error);
}

static int command_drains(struct invocation *invocation, struct error *error)
{
    return call_and_print(invocation, "drains.list", error);
}

static int command_give_up(struct invocation *invocation, struct error *error)
{
    return call_and_print(invocation, "hosts.give_up", error);
}

static int command_forget(struct invocation *invocation, struct error *error)
{
    return call_and_print(invocation, "hosts.forget", error);
}

static const struct own_flag drain_flags[] = {
    {"reason", "TEXT", "why, for `tutti hosts` and `tutti why` to show"},
    {"deadline", "DURATION", "stop and requeue the work that is left after so long"},
    {"no-wait", NULL, "return at once, rather than when the work there has ended"},
    {NULL},
};

const struct command drain_commands[] = {
    {"drain", "HOST[/GPU]...", "Give hosts or GPUs no new work, and wait for theirs to end",
     "tutti drain 'gpu[01-04]' --reason 'new driver' --deadline 2h", command_drain,
     FLAGS_STATE | FLAGS_JSON, 1, SIZE_MAX, .own_flags = drain_flags},
    {"undrain", "HOST[/GPU]...", "Put drained hosts or GPUs back in use",
     "tutti undrain gpu01 gpu02/gpu3", command_undrain, FLAGS_STATE | FLAGS_JSON, 1, SIZE_MAX},
    {"drains", "[HOST[/GPU]...]", "List the hosts and GPUs that are out of use, and why",
     "tutti drains", command_drains, FLAGS_STATE | FLAGS_JSON, 0, SIZE_MAX},
    {"give-up", "HOST...", "Requeue the work of dead hosts now, without waiting for lost_after",
     "tutti give-up gpu07", command_give_up, FLAGS_STATE | FLAGS_JSON, 1, SIZE_MAX},
    {"forget", "HOST...", "Give up retired hosts, and list them no more", "tutti forget 'old[1-8]'",
     command_forget, FLAGS_STATE | FLAGS_JSON, 1, SIZE_MAX},
    {NULL},
};
