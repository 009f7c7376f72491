/* jupyter. The token goes to the job in its environment, which no call returns. */
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "auth/secret.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/engines.h"
#include "cli/job_view.h"
#include "cli/print.h"
#include "cli/submit.h"
#include "wire/output.h"
#include "wire/url.h"

#define READY_MARK "tutti: listening on "

enum {
    DEFAULT_IDLE_MS = 3600000,
    LOOK_EVERY_MS = 200,
};

__asm__(".pushsection .rodata\n"
        "jupyter_server_source: .incbin \"" TUTTI_JUPYTER_SERVER "\"\n"
        ".byte 0\n"
        ".popsection");
__attribute__((visibility("hidden"))) extern const char jupyter_server_source[];

const struct own_flag jupyter_flags[] = {
    {"idle-for", "DURATION",
     "stop it once nothing has run or been used for this long, or never (1h)"},
    {"ip", "ADDRESS", "what it listens on, at its host (127.0.0.1)"},
    {"insecure", NULL, "let it leave loopback without TLS"},
    {NULL},
};

static bool read_idle(const struct invocation *invocation, int64_t *idle_ms, struct error *error)
{
    const char *text = invocation_value(invocation, "idle-for");
    *idle_ms = text ? 0 : DEFAULT_IDLE_MS;
    if (!text || strcmp(text, "never") == 0)
        return true;
    if (!units_parse_duration(slice_of(text), idle_ms, error))
        return error_prefix(error, "--idle-for");
    return *idle_ms > 0 || error_invalid(error, "--idle-for: give more than 0s, or never");
}

static bool check_is_one_server(const struct request_file *file, struct error *error)
{
    const struct request *request = &file->documents.items->request;
    if (file->documents.count > 1 || request->array || request->members > 1)
        return error_invalid(error, "a notebook server is one job with one member; give one "
                                    "request, without --array or --members");
    return !request->command.count || request->command.items[0][0] == '-' ||
           error_invalid(error, "jupyter takes no command; what follows -- are JupyterLab's "
                                "flags, as in `tutti jupyter -- --notebook-dir=work`");
}

static bool has_certificate(const struct request *request)
{
    ARRAY_EACH (word, &request->command) {
        struct slice value = slice_of(*word);
        if (slice_is(slice_cut(&value, '='), "--certfile") && value.size)
            return true;
    }
    return false;
}

static void put_server_first(struct request *request)
{
    static const char *const words[] = {"python3", "-c",
                                        "import os; exec(os.environ.pop('TUTTI_PROGRAM'))"};
    size_t given = request->command.count;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        ARRAY_PUSH(&request->command, NULL);
    memmove(request->command.items + COUNT_OF(words), request->command.items,
            given * sizeof(char *));
    for (size_t i = 0; i < COUNT_OF(words); i++)
        request->command.items[i] = text_copy(words[i]);
}

static bool make_server(const struct invocation *invocation, struct request_file *file,
                        const struct secret *token, struct error *error)
{
    int64_t idle_ms;
    if (!read_idle(invocation, &idle_ms, error) || !check_is_one_server(file, error))
        return false;
    struct request_document *document = file->documents.items;
    struct request *request = &document->request;
    const char *ip = invocation_value(invocation, "ip");
    if (ip && !url_host_is_loopback(ip) && !has_certificate(request) &&
        !invocation_value(invocation, "insecure"))
        return error_invalid(error, "--ip: the token would cross the network in clear; add `-- "
                                    "--certfile=FILE --keyfile=FILE`, or --insecure");
    ARRAY_PUSH(&document->env, text_format("TUTTI_PROGRAM=%s", jupyter_server_source));
    ARRAY_PUSH(&document->env, text_format("TUTTI_JUPYTER=%s %" PRId64 " %s", token->text, idle_ms,
                                           ip ? ip : "127.0.0.1"));
    put_server_first(request);
    if (!request->name)
        request->name = text_copy("jupyter");
    request->requeue = false; /* it would return at an address that nobody knows */
    const struct spec_field *type = spec_field_find(SLICE("job.type"), error);
    return type && spec_set(request, type, SLICE("interactive"), error);
}

/* A member that has not yet begun has none. */
static void read_output(struct session *session, const char *id, struct buffer *text)
{
    struct buffer params = {0}, items = {0};
    session_name_job(&params, slice_of(id));
    text->size = 0;
    client_call(&session->client, "jobs.output", buffer_slice(&params), &items, NULL,
                &(struct error){0});
    for (struct slice rest = buffer_slice(&items), item; msgpack_take(&rest, &item);) {
        struct slice records = msgpack_bytes(item);
        for (struct output_record record; output_read(&records, &record);)
            buffer_append_slice(text, record.bytes);
    }
    buffer_free(&params);
    buffer_free(&items);
}

static struct slice find_url(struct slice text)
{
    while (slice_holds(text, '\n')) {
        struct slice line = slice_cut(&text, '\n');
        if (slice_starts_with(line, READY_MARK))
            return slice_skip(line, strlen(READY_MARK));
    }
    return (struct slice){0};
}

static bool is_interrupted(const struct follower *follower, int wait_ms)
{
    struct pollfd signals = {follower->session->client.interrupt_fd, POLLIN};
    return poll(&signals, 1, wait_ms) > 0;
}

/* Returns once the server listens, with its address in `output`. */
static bool await_server(struct follower *follower, const char *id, struct buffer *output,
                         struct error *error)
{
    struct session *session = follower->session;
    while (!is_interrupted(follower, LOOK_EVERY_MS)) {
        if (!session_call_job(session, "jobs.get", id, &follower->job, error)) {
            if (!follower_reconnect(follower, 0, error))
                return false;
            continue;
        }
        struct slice job = buffer_slice(&follower->job);
        if (!job_view_is(job, "waiting"))
            read_output(session, id, output);
        if (job_view_has_ended(job)) {
            fprintf(stderr, "%.*s", SLICE_ARGS(buffer_slice(output)));
            output->size = 0;
            job_view_explain(job, output);
            return error_set(error, job_view_is(job, "refused") ? ERROR_UNPLACEABLE : ERROR_FAILED,
                             "%.*s", SLICE_ARGS(buffer_slice(output)));
        }
        if (find_url(buffer_slice(output)).size)
            return true;
    }
    return error_set(error, ERROR_FAILED, "interrupted before job %s was ready", id);
}

/* Nobody has its token, so it must not stay. */
static void abandon(const struct invocation *invocation, const char *id)
{
    struct buffer params = {0};
    session_name_job(&params, slice_of(id));
    session_call_once(invocation, "jobs.cancel", buffer_slice(&params), NULL, NULL,
                      &(struct error){0});
    buffer_free(&params);
}

static void print_server(const struct invocation *invocation, struct slice job, struct slice page,
                         const struct secret *token)
{
    struct slice members = msgpack_items(msgpack_get(job, "members")), member = {0};
    msgpack_take(&members, &member);
    struct slice id = msgpack_get_bytes(job, "id"), host = msgpack_get_bytes(member, "host");
    char *url = text_format("%.*s?token=%s", SLICE_ARGS(page), token->text);
    char own[256] = "";
    gethostname(own, sizeof(own) - 1);
    const char *port = strstr(url, "//127.0.0.1:");
    print_notice("job %.*s runs on %.*s; `tutti cancel %.*s` stops it", SLICE_ARGS(id),
                 SLICE_ARGS(host), SLICE_ARGS(id));
    if (port && !slice_is(host, own)) {
        long number = strtol(strchr(port, ':') + 1, NULL, 10);
        print_notice("to reach it from here: ssh -N -L %ld:127.0.0.1:%ld %.*s", number, number,
                     SLICE_ARGS(host));
    }
    struct buffer answer = {0};
    struct msgpack_open map = msgpack_begin_map(&answer);
    msgpack_put_string(msgpack_field(map, "id"), id);
    msgpack_put_string(msgpack_field(map, "host"), host);
    msgpack_put_text(msgpack_field(map, "url"), url);
    if (invocation->json)
        print_json(buffer_slice(&answer));
    else
        puts(url);
    buffer_free(&answer);
    free(url);
}

int command_jupyter(struct invocation *invocation, struct error *error)
{
    struct session session = {0};
    struct follower follower = {&session};
    struct request_file file;
    struct buffer output = {0};
    struct secret token = secret_generate();
    bool ok = requests_gather(invocation, &file, error) &&
              make_server(invocation, &file, &token, error) &&
              submit_file(invocation, &file, &follower, true, error);
    if (ok) {
        char *id = msgpack_copy_text(msgpack_get(buffer_slice(&follower.job), "id"));
        if (job_view_is(buffer_slice(&follower.job), "waiting"))
            job_view_notice(buffer_slice(&follower.job));
        ok = await_server(&follower, id, &output, error);
        if (ok)
            print_server(invocation, buffer_slice(&follower.job), find_url(buffer_slice(&output)),
                         &token);
        else
            abandon(invocation, id);
        free(id);
    }
    buffer_free(&output);
    request_file_free(&file);
    follower_free(&follower);
    session_close(&session);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}
