/* run and submit. */
#include "cli/submit.h"

#include <unistd.h>

#include "auth/secret.h"
#include "cli/commands.h"
#include "cli/job_view.h"
#include "cli/print.h"

enum {
    RESUBMIT_FOR_MS = 30000,
    MAX_RESUBMISSIONS = 5,
    ENVELOPE_BYTES = 1024, /* of a call, around its parameters */
};

static bool encode_submission(const struct request_file *file, const struct secret *key,
                              struct buffer *params, struct error *error)
{
    struct request_document *first = file->documents.items;
    struct msgpack_open map = msgpack_begin_map(params);
    msgpack_put_text(msgpack_field(map, "key"), key->text);
    if (file->documents.count == 1)
        return requests_put(map, &first->request, error) &&
               requests_put_environment(map, first, environ, error);
    struct msgpack_open list = msgpack_begin_array(msgpack_field(map, "requests"));
    ARRAY_EACH (document, &file->documents) {
        struct msgpack_open item = msgpack_begin_map(msgpack_item(list));
        if (!requests_put(item, &document->request, error) ||
            (document->env.count && !requests_put_environment(item, document, NULL, error)))
            return request_file_blame(file, document, NULL, error);
    }
    return requests_put_environment(map, NULL, environ, error) &&
           (params->size <= FRAME_MAX_PAYLOAD_BYTES - ENVELOPE_BYTES ||
            error_invalid(error, "%s passes the limit of 8 MiB for a submission; split it",
                          file->path));
}

static bool check_is_one_job(const struct request_file *file, struct error *error)
{
    if (file->documents.count > 1)
        return error_invalid(error,
                             "%s holds several requests, and run follows one job; use `tutti wait "
                             "$(tutti submit -f FILE)`",
                             file->path);
    return !file->documents.items->request.array ||
           error_invalid(error, "run follows one job; for an array use `tutti submit`, and then "
                                "`tutti wait last`");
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

static void ask_for_input(struct request *request)
{
    struct console_size size = console_size();
    request->has_input = true;
    request->requeue = false;
    if (size.rows) {
        request->terminal_rows = size.rows;
        request->terminal_columns = size.columns;
    }
}

static bool open_console(struct follower *follower, const struct secret *key, struct error *error)
{
    struct buffer target = {0};
    struct msgpack_open map =
        session_name_job(&target, msgpack_get_bytes(buffer_slice(&follower->job), "id"));
    msgpack_put_text(msgpack_field(map, "key"), key->text);
    follower->console = console_create(&follower->session->client, buffer_slice(&target));
    bool ok = follower->console ||
              error_system(error, "the job was submitted, but its input cannot be watched");
    buffer_free(&target);
    return ok;
}

bool submit_file(struct invocation *invocation, struct request_file *file,
                 struct follower *follower, bool stays, struct error *error)
{
    struct buffer params = {0};
    bool ok = request_file_check_order(file, error) && (!stays || check_is_one_job(file, error));
    if (ok && invocation->interactive)
        ask_for_input(&file->documents.items->request);
    struct secret key = secret_generate();
    ok = ok && encode_submission(file, &key, &params, error) &&
         session_open(follower->session, invocation, error);
    if (ok && stays)
        follower_take_signals(follower);
    ok = ok && (send_submission(follower, buffer_slice(&params), error) ||
                requests_place_refusal(invocation, file, error));
    buffer_free(&params);
    if (msgpack_get_flag(buffer_slice(&follower->job), "borrowing"))
        print_notice("the job will run on borrowed capacity, so it may be evicted");
    return ok && (!invocation->interactive || open_console(follower, &key, error));
}

static bool submit(struct invocation *invocation, struct follower *follower, bool stays,
                   struct error *error)
{
    struct request_file file;
    bool ok = requests_gather(invocation, &file, error) &&
              submit_file(invocation, &file, follower, stays, error);
    request_file_free(&file);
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

/* An id for each request, or none at all if a refusal has left nothing to run. */
static int print_submitted(const struct invocation *invocation, struct slice answer)
{
    struct slice several = msgpack_get(answer, "submitted");
    struct slice all = several.size ? msgpack_items(several) : answer;
    struct slice refused = {0};
    bool any_lives = false;
    for (struct slice rest = all, job; msgpack_take(&rest, &job);) {
        if (job_view_is(job, "refused"))
            refused = refused.size ? refused : job;
        else
            any_lives |= !job_view_is(job, "cancelled");
    }
    bool is_taken = any_lives || !refused.size;
    if (invocation->json)
        print_json(several.size ? several : answer);
    for (struct slice job; !invocation->json && is_taken && msgpack_take(&all, &job);) {
        struct slice id = msgpack_get_bytes(job, "id");
        printf("%.*s\n", SLICE_ARGS(id));
    }
    if (refused.size || (!several.size && job_view_is(answer, "cancelled")))
        job_view_notice(refused.size ? refused : answer);
    return is_taken ? EXIT_SUCCESS : EXIT_UNPLACEABLE;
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
