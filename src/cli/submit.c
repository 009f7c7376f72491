/* run and submit. */
#include <sys/stat.h>
#include <unistd.h>

#include "auth/secret.h"
#include "base/map.h"
#include "cli/commands.h"
#include "cli/follow.h"
#include "cli/job_view.h"
#include "cli/print.h"
#include "cli/requests.h"
#include "schedule/launch.h"

enum {
    RESUBMIT_FOR_MS = 30000,
    MAX_RESUBMISSIONS = 5,
};

static void put_variable(struct msgpack_open map, struct map *seen, const char *variable)
{
    struct slice value = slice_of(variable);
    struct slice name = slice_cut(&value, '=');
    if (name.size && strchr(variable, '=') && !map_put(seen, name, seen)) {
        msgpack_put_string(msgpack_item(map), name);
        msgpack_put_string(map.out, value);
    }
}

static void put_environment(const struct request_document *document, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    struct map seen = {0};
    ARRAY_EACH (variable, &document->env)
        put_variable(map, &seen, *variable);
    for (char **variable = environ; *variable; variable++)
        put_variable(map, &seen, *variable);
    map_free(&seen);
}

static bool encode_submission(struct request_document *document, struct buffer *params,
                              struct error *error)
{
    struct request *request = &document->request;
    if (!request->command.count)
        return error_invalid(error, "there is no command to run; put one after --, or in the "
                                    "file as run.command");
    request->umask = umask(0);
    umask((mode_t)request->umask);
    if (!request->workdir && !(request->workdir = getcwd(NULL, 0)))
        return error_system(error,
                            "the job would start in the current folder, which cannot be found");
    if (!request_complete(request, error))
        return false;
    struct msgpack_open map = msgpack_begin_map(params);
    struct secret key = secret_generate();
    msgpack_put_text(msgpack_field(map, "key"), key.text);
    request_encode(request, msgpack_field(map, "request"));
    put_environment(document, msgpack_field(map, "env"));
    return launch_check_environment(msgpack_get(buffer_slice(params), "env"), error);
}

/* If the broker goes before it has answered, the same key is sent again, and makes no second job.
 */
static bool send_submission(struct follower *follower, struct slice params, struct error *error)
{
    struct client *client = &follower->session->client;
    for (int tries = 0; !client_call(client, "jobs.submit", params, NULL, &follower->job, error);
         tries++) {
        if (error->code != ERROR_UNAVAILABLE || client->refused)
            return false;
        if (tries == MAX_RESUBMISSIONS || !follower_reconnect(follower, RESUBMIT_FOR_MS, error))
            return error_prefix(error, "the job may have been accepted; check `tutti jobs`");
    }
    return true;
}

static bool submit(struct invocation *invocation, struct follower *follower, bool stays,
                   struct error *error)
{
    struct buffer params = {0};
    struct request_file file;
    bool ok = requests_gather(invocation, &file, error) &&
              (file.documents.count == 1 ||
               error_invalid(error, "%s holds several requests; give one", file.path)) &&
              encode_submission(file.documents.items, &params, error) &&
              session_open(follower->session, invocation, error);
    request_file_free(&file);
    if (ok && stays)
        follower_take_signals(follower);
    ok = ok && send_submission(follower, buffer_slice(&params), error);
    buffer_free(&params);
    struct slice warning = msgpack_get_bytes(buffer_slice(&follower->job), "warning");
    if (warning.size)
        print_notice("%.*s", SLICE_ARGS(warning));
    if (msgpack_get_flag(buffer_slice(&follower->job), "borrowing"))
        print_notice("the job will run on borrowed capacity, so it may be evicted");
    return ok;
}

int command_run(struct invocation *invocation, struct error *error)
{
    struct session session = {0};
    struct follower follower = {&session, .shows_output = true, .only_rank = -1};
    int status = COMMAND_FAILED;
    if (submit(invocation, &follower, true, error)) {
        if (job_view_is(buffer_slice(&follower.job), "waiting"))
            job_view_notice(buffer_slice(&follower.job));
        status = follower_run(&follower, error);
    }
    follower_free(&follower);
    session_close(&session);
    return status;
}

static int print_submitted(const struct invocation *invocation, struct slice job)
{
    bool refused = job_view_is(job, "refused");
    struct slice id = msgpack_get_bytes(job, "id");
    if (invocation->json)
        print_json(job);
    else if (!refused)
        printf("%.*s\n", SLICE_ARGS(id));
    if (refused)
        job_view_notice(job);
    return refused ? EXIT_UNPLACEABLE : EXIT_SUCCESS;
}

int command_submit(struct invocation *invocation, struct error *error)
{
    struct session session = {0};
    struct follower follower = {&session};
    int status = submit(invocation, &follower, false, error)
                     ? print_submitted(invocation, buffer_slice(&follower.job))
                     : COMMAND_FAILED;
    follower_free(&follower);
    session_close(&session);
    return status;
}
