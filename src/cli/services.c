/* Looking at services and their sessions, and acting on them. */
#include <ctype.h>
#include <poll.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/ping.h"
#include "cli/print.h"
#include "cli/session.h"
#include "wire/msgpack_json.h"

enum {
    PAUSE_MS = 20,
};

static const char *const service_keys[] = {"name",    "state",   "revision", "consumer",
                                           "min",     "max",     "ready",    "sessions",
                                           "pending", "running", NULL};
static const char *const session_keys[] = {
    "service", "name",    "user", "state",  "priority", "recoverable", "attached",
    "pending", "running", "done", "failed", "memory",   NULL};
static const char *const instance_keys[] = {"job",   "host",  "revision", "state",
                                            "phase", "tasks", "values",   NULL};

static const char *const server_keys[] = {"name",  "job",         "host",     "port", "revision",
                                          "state", "preemptible", "requests", NULL};
static const char *const revision_keys[] = {"revision", "model_version", "has_served", NULL};

static bool is_http(struct slice service)
{
    return slice_is(msgpack_get_bytes(service, "protocol"), "http");
}

static void format_value(struct slice value, struct buffer *out)
{
    if (msgpack_is(value, MSGPACK_STRING))
        buffer_append_slice(out, msgpack_bytes(value));
    else if (msgpack_is(value, MSGPACK_BOOL))
        buffer_append_text(out, msgpack_bool(value, false) ? "yes" : "no");
    else if (!msgpack_is(value, MSGPACK_NIL))
        msgpack_to_json(out, value);
}

static void add_cell(struct table *table, struct slice row, const char *key)
{
    struct buffer cell = {0};
    struct slice value = msgpack_get(row, key);
    bool is_map = msgpack_is(value, MSGPACK_MAP);
    if (is_map || msgpack_is(value, MSGPACK_ARRAY)) {
        size_t i = 0;
        for (struct slice rest = msgpack_items(value), item; msgpack_take(&rest, &item); i++) {
            buffer_append_text(&cell, !i ? "" : is_map && i % 2 ? "=" : " ");
            format_value(item, &cell);
        }
    } else if (value.size && strcmp(key, "memory") == 0) {
        units_format_size(&cell, msgpack_int(value, 0));
    } else {
        format_value(value, &cell);
    }
    table_take(table, &cell);
}

static void print_by_keys(struct slice rows, const char *const *keys)
{
    struct table table = {0};
    struct buffer title = {0};
    for (; keys[table.columns]; table.columns++) {
        for (const char *at = keys[table.columns]; *at; at++)
            buffer_printf(&title, "%c", toupper(*at));
        table_take(&table, &title);
    }
    for (struct slice row; msgpack_take(&rows, &row);) {
        for (const char *const *key = keys; *key; key++)
            add_cell(&table, row, *key);
    }
    table_print(&table);
}

static int show(const struct invocation *invocation, bool ok, struct buffer *rows,
                const char *const *keys, const char *if_none)
{
    if (ok && invocation->json)
        print_json_list(buffer_slice(rows));
    else if (ok && rows->size)
        print_by_keys(buffer_slice(rows), keys);
    else if (ok)
        print_notice("%s", if_none);
    buffer_free(rows);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

/* Appends its items or its result. `key` may be NULL. */
static bool ask(struct session *session, const char *method, struct slice service, const char *key,
                const char *value, struct buffer *out, struct error *error)
{
    struct buffer params = {0}, result = {0};
    struct msgpack_open map = session_name_job(&params, service);
    if (key)
        msgpack_put_text(msgpack_field(map, key), value);
    bool ok = client_call(&session->client, method, buffer_slice(&params), out, &result, error);
    if (msgpack_count(buffer_slice(&result)))
        buffer_append_slice(out, buffer_slice(&result));
    buffer_free(&params);
    buffer_free(&result);
    return ok;
}

static struct slice operand(const struct invocation *invocation, size_t index)
{
    return slice_of(index < invocation->operands.count ? invocation->operands.items[index] : NULL);
}

static int command_services(struct invocation *invocation, struct error *error)
{
    struct buffer rows = {0};
    bool ok = session_call_once(invocation, "services.list", (struct slice){0}, &rows, NULL, error);
    return show(
        invocation, ok, &rows, service_keys,
        "there are no services; start one with `tutti serve MODEL` or `tutti deploy -f FILE`");
}

static void print_service(struct slice service, struct slice instances)
{
    static const char *const of_tasks[] = {
        "name",    "user",    "consumer", "state",    "revision", "min",        "max", "sessions",
        "pending", "running", "memory",   "boundary", "blocked",  "dispatcher", NULL};
    static const char *const of_servers[] = {"name",    "user",     "consumer", "model", "follow",
                                             "state",   "revision", "min",      "max",   "pending",
                                             "running", "reason",   NULL};
    struct table table = {2};
    for (const char *const *key = is_http(service) ? of_servers : of_tasks; *key; key++) {
        table_add(&table, slice_of(*key));
        add_cell(&table, service, *key);
    }
    const char *title = "error";
    for (struct slice rest = msgpack_get_bytes(service, "error"); rest.size; title = "") {
        table_add(&table, slice_of(title));
        table_add(&table, slice_cut(&rest, '\n'));
    }
    table_print(&table);
    if (instances.size) {
        putchar('\n');
        print_by_keys(instances, is_http(service) ? server_keys : instance_keys);
    }
    if (msgpack_count(msgpack_get(service, "revisions")) > 1) {
        putchar('\n');
        print_by_keys(msgpack_items(msgpack_get(service, "revisions")), revision_keys);
    }
}

static void print_service_json(struct slice service, struct slice instances)
{
    struct buffer whole = {0};
    struct msgpack_open map = msgpack_begin_map(&whole);
    msgpack_copy_fields(map, service, NULL);
    struct msgpack_open list = msgpack_begin_array(msgpack_field(map, "instances"));
    for (struct slice row; msgpack_take(&instances, &row);)
        buffer_append_slice(msgpack_item(list), row);
    print_json(buffer_slice(&whole));
    buffer_free(&whole);
}

static bool has_dispatcher(struct slice service)
{
    return !is_http(service) && slice_is(msgpack_get_bytes(service, "state"), "up");
}

static int command_service(struct invocation *invocation, struct error *error)
{
    struct session session;
    struct buffer service = {0}, instances = {0};
    struct slice name = operand(invocation, 0);
    bool ok = session_open(&session, invocation, error) &&
              ask(&session, "services.get", name, NULL, NULL, &service, error) &&
              (!(is_http(buffer_slice(&service)) || has_dispatcher(buffer_slice(&service))) ||
               ask(&session, "services.instances", name, "resreq", operand(invocation, 1).data,
                   &instances, error));
    if (ok)
        (invocation->json ? print_service_json : print_service)(buffer_slice(&service),
                                                                buffer_slice(&instances));
    session_close(&session);
    buffer_free(&service);
    buffer_free(&instances);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

/* So that the name can be used again at once. */
static bool await_removal(struct session *session, struct slice name, struct error *error)
{
    struct buffer service = {0};
    bool is_there;
    while ((is_there = ask(session, "services.get", name, NULL, NULL, &service, error)) &&
           slice_is(msgpack_get_bytes(buffer_slice(&service), "state"), "removing")) {
        service.size = 0;
        poll(NULL, 0, PAUSE_MS);
    }
    buffer_free(&service);
    return is_there || error->code == ERROR_NOT_FOUND;
}

static int act(const struct invocation *invocation, const char *method, bool waits,
               struct error *error)
{
    struct session session;
    struct buffer answers = {0};
    bool ok = session_open(&session, invocation, error);
    ARRAY_EACH (name, &invocation->operands)
        ok = ok && ask(&session, "services.get", slice_of(*name), NULL, NULL, &answers, error);
    ARRAY_EACH (name, &invocation->operands)
        ok = ok && ask(&session, method, slice_of(*name), NULL, NULL, &answers, error);
    ARRAY_EACH (name, &invocation->operands)
        ok = ok && (!waits || await_removal(&session, slice_of(*name), error));
    session_close(&session);
    buffer_free(&answers);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

static int command_undeploy(struct invocation *invocation, struct error *error)
{
    return act(invocation, "services.undeploy", !invocation_value(invocation, "no-wait"), error);
}

static int command_unblock(struct invocation *invocation, struct error *error)
{
    return act(invocation, "services.unblock", false, error);
}

static int command_sessions(struct invocation *invocation, struct error *error)
{
    struct session session;
    struct buffer services = {0}, rows = {0};
    bool ok = session_open(&session, invocation, error) &&
              (invocation->operands.count ? ask(&session, "sessions.list", operand(invocation, 0),
                                                NULL, NULL, &rows, error)
                                          : client_call(&session.client, "services.list",
                                                        (struct slice){0}, &services, NULL, error));
    for (struct slice rest = buffer_slice(&services), row; ok && msgpack_take(&rest, &row);)
        ok = !has_dispatcher(row) ||
             ask(&session, "sessions.list", msgpack_get_bytes(row, "name"), NULL, NULL, &rows,
                 error) ||
             error->code == ERROR_NOT_FOUND;
    session_close(&session);
    buffer_free(&services);
    return show(invocation, ok, &rows, session_keys, "there are no sessions");
}

static int command_session(struct invocation *invocation, struct error *error)
{
    struct slice action = operand(invocation, 0);
    if (!slice_is(action, "suspend") && !slice_is(action, "resume") &&
        !slice_is(action, "cancel")) {
        error_invalid(error, "'%s' is not suspend, resume or cancel; write it like: %s",
                      TEXT_SHOWN(action), invocation->command->example);
        return COMMAND_FAILED;
    }
    struct session session;
    struct buffer row = {0};
    char *method = text_format("sessions.%s", action.data);
    bool ok = session_open(&session, invocation, error) &&
              ask(&session, method, operand(invocation, 1), "session", operand(invocation, 2).data,
                  &row, error);
    if (ok && invocation->json)
        print_json(buffer_slice(&row));
    else if (ok)
        print_by_keys(buffer_slice(&row), session_keys);
    session_close(&session);
    buffer_free(&row);
    free(method);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

static const struct own_flag deploy_flags[] = {
    {"min", "N", "the fewest instances (0)"},
    {"max", "N", "the most instances (1)"},
    {NULL},
};

static const struct own_flag undeploy_flags[] = {
    {"no-wait", NULL, "return at once, rather than when its instances have finished"},
    {NULL},
};

const struct command service_commands[] = {
    {"deploy", "-- COMMAND...", "Start a service, or update it",
     "tutti deploy --name pricer --cpus 1 --max 100 -- python3 pricer.py", command_deploy,
     FLAGS_STATE | FLAGS_JSON | FLAGS_JOB, 1, SIZE_MAX, .own_flags = deploy_flags},
    {"services", "", "List services", "tutti services", command_services, FLAGS_STATE | FLAGS_JSON},
    {"service", "NAME [RESREQ]", "Show a service and its instances",
     "tutti service pricer 'order(r15s)'", command_service, FLAGS_STATE | FLAGS_JSON, 1, 2},
    {"undeploy", "NAME...", "Remove services: requests finish, and sessions are cancelled",
     "tutti undeploy pricer", command_undeploy, FLAGS_STATE, 1, SIZE_MAX,
     .own_flags = undeploy_flags},
    {"unblock", "NAME...", "Let services use the hosts that they have blocked",
     "tutti unblock pricer", command_unblock, FLAGS_STATE, 1, SIZE_MAX},
    {"sessions", "[SERVICE]", "List sessions", "tutti sessions pricer", command_sessions,
     FLAGS_STATE | FLAGS_JSON, 0, 1},
    {"session", "suspend|resume|cancel SERVICE NAME", "Suspend, resume or cancel a session",
     "tutti session suspend pricer nightly", command_session, FLAGS_STATE | FLAGS_JSON, 3, 3},
    {"ping", "", "Measure the rate and the round trip of tasks that do nothing",
     "tutti ping --tasks 100000 --json", ping_run, FLAGS_STATE | FLAGS_JSON,
     .own_flags = ping_flags},
    {NULL},
};
