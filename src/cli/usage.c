/* usage. */
#include <inttypes.h>

#include "cli/commands.h"
#include "cli/session.h"
#include "cli/usage_view.h"
#include "os/clock.h"

static struct msgpack_open encode_query(const struct invocation *invocation, struct buffer *params)
{
    struct msgpack_open map = msgpack_begin_map(params);
    struct buffer by = {0};
    ARRAY_EACH (word, &invocation->by)
        buffer_printf(&by, "%s%s", by.size ? "," : "", *word);
    if (by.size)
        msgpack_put_string(msgpack_field(map, "by"), buffer_slice(&by));
    buffer_free(&by);
    if (invocation->since)
        msgpack_put_text(msgpack_field(map, "since"), invocation->since);
    if (invocation->until)
        msgpack_put_text(msgpack_field(map, "until"), invocation->until);
    if (invocation->subtree)
        msgpack_put_text(msgpack_field(map, "consumer"), invocation->subtree);
    return map;
}

static void say_nothing_was_used(const struct invocation *invocation)
{
    bool is_narrowed = invocation->since || invocation->until || invocation->subtree;
    print_notice(is_narrowed ? "nothing was used that matches; `tutti usage` alone shows all use"
                             : "nothing has been used yet");
}

static bool print_totals(const struct invocation *invocation, const struct usage_query *query,
                         struct slice params, struct error *error)
{
    struct buffer rows = {0};
    struct buffer total = {0};
    bool ok = session_call_once(invocation, "usage.report", params, &rows, &total, error);
    if (ok && invocation->json) {
        print_json_list(buffer_slice(&rows));
    } else if (ok && invocation->csv) {
        usage_view_print_csv_head(query);
        usage_view_print_csv(query, buffer_slice(&rows));
    } else if (ok && rows.size) {
        usage_view_print_totals(query, buffer_slice(&rows), buffer_slice(&total));
        if (msgpack_number(msgpack_get(buffer_slice(&total), "unpriced_hours"), 0) > 0 &&
            fflush(stdout) == 0)
            print_notice("the unpriced hours were on hosts without a cost_per_hour, and are not in "
                         "any cost");
    } else if (ok) {
        say_nothing_was_used(invocation);
    }
    buffer_free(&rows);
    buffer_free(&total);
    return ok;
}

/* Replaces the page with the one after it. */
static bool turn_page(const struct invocation *invocation, struct session *session,
                      struct buffer *page, struct error *error)
{
    struct buffer params = {0};
    struct msgpack_open map = encode_query(invocation, &params);
    struct slice last = {0};
    for (struct slice rest = buffer_slice(page), row; msgpack_take(&rest, &row);)
        last = row;
    if (last.size) {
        char after[48];
        snprintf(after, sizeof(after), "%.*s.%" PRId64, SLICE_ARGS(msgpack_get_bytes(last, "job")),
                 msgpack_get_int(last, "attempt", 0));
        msgpack_put_text(msgpack_field(map, "after"), after);
    }
    page->size = 0;
    bool ok =
        client_call(&session->client, "usage.attempts", buffer_slice(&params), page, NULL, error);
    buffer_free(&params);
    return ok;
}

static bool print_attempts(const struct invocation *invocation, struct error *error)
{
    struct session session;
    struct buffer page = {0};
    struct table table = {0};
    size_t count = 0;
    bool ok =
        session_open(&session, invocation, error) && turn_page(invocation, &session, &page, error);
    if (ok && invocation->csv)
        usage_view_print_csv_head(NULL);
    for (; ok && page.size; ok = turn_page(invocation, &session, &page, error)) {
        if (invocation->json)
            print_json_items(buffer_slice(&page), &count);
        else if (invocation->csv)
            usage_view_print_csv(NULL, buffer_slice(&page));
        else
            usage_view_add_attempts(&table, buffer_slice(&page));
    }
    if (ok && invocation->json)
        print_json_end(count);
    else if (ok && table.columns)
        table_print(&table);
    else if (ok && !invocation->csv)
        say_nothing_was_used(invocation);
    buffer_free(&table.text);
    buffer_free(&page);
    session_close(&session);
    return ok;
}

static bool check_flags(const struct invocation *invocation, struct error *error)
{
    if (invocation->json && invocation->csv)
        return error_invalid(error, "give --json or --csv, not both");
    if (invocation->attempts && invocation->by.count)
        return error_invalid(error, "--attempts lists each attempt, so it cannot go with --by");
    return true;
}

int command_usage(struct invocation *invocation, struct error *error)
{
    struct buffer params = {0};
    struct usage_query query;
    encode_query(invocation, &params);
    bool ok =
        check_flags(invocation, error) &&
        usage_query_read(&query, buffer_slice(&params), clock_wall_ms(), error) &&
        (invocation->attempts ? print_attempts(invocation, error)
                              : print_totals(invocation, &query, buffer_slice(&params), error));
    buffer_free(&params);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}
