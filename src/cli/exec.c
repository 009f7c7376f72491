/* exec. */
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "auth/secret.h"
#include "cli/console.h"
#include "cli/follow.h"
#include "cli/members.h"
#include "cli/print.h"
#include "os/file.h"
#include "schedule/report.h"
#include "wire/output.h"

static void put_order(struct msgpack_open map, const struct invocation *invocation)
{
    struct msgpack_open command = msgpack_begin_array(msgpack_field(map, "command"));
    for (size_t i = 1; i < invocation->operands.count; i++)
        msgpack_put_text(msgpack_item(command), invocation->operands.items[i]);
    struct console_size size = console_size();
    if (size.rows) {
        msgpack_put_int(msgpack_field(map, "rows"), size.rows);
        msgpack_put_int(msgpack_field(map, "columns"), size.columns);
        msgpack_put_text(msgpack_field(map, "term"), getenv("TERM"));
    }
}

/* Leaving hangs up on the command. Returns the exit status, or COMMAND_FAILED. */
static int attend(struct console *console, struct client *client, uint32_t stream,
                  struct error *error)
{
    for (struct frame frame; console_next(console, client, &frame, error);) {
        struct signalfd_siginfo info;
        if (!frame.stream && read(client->interrupt_fd, &info, sizeof(info)) == sizeof(info))
            return MEMBER_EXIT_SIGNAL + (int)info.ssi_signo;
        if (frame.stream != stream)
            continue;
        if (frame.type == FRAME_FAIL) {
            frame_read_fail(frame.payload, error);
            break;
        }
        if (frame.type == FRAME_END) {
            struct slice failure = msgpack_get_bytes(frame.payload, "failure");
            console_pause(console);
            if (failure.size)
                print_notice("%.*s", SLICE_ARGS(failure));
            return (int)msgpack_get_int(frame.payload, "exit_code", EXIT_OURS);
        }
        struct slice records = msgpack_bytes(frame.payload);
        for (struct output_record record; output_read(&records, &record);) {
            if (!file_write_all(record.stream, record.bytes))
                return MEMBER_EXIT_SIGNAL + SIGPIPE;
        }
    }
    return COMMAND_FAILED;
}

static int visit(struct follower *follower, const struct invocation *invocation, int64_t rank,
                 struct error *error)
{
    struct client *client = &follower->session->client;
    struct buffer params = {0};
    struct msgpack_open map =
        session_name_job(&params, msgpack_get_bytes(buffer_slice(&follower->job), "id"));
    msgpack_put_int(msgpack_field(map, "rank"), rank);
    msgpack_put_text(msgpack_field(map, "exec_key"), secret_generate().text);
    if (console_size().rows) /* so that a signal does not leave the terminal raw */
        follower_take_signals(follower);
    struct console *console = console_create(client, buffer_slice(&params));
    int status = COMMAND_FAILED;
    if (console || error_system(error, "cannot watch the standard input")) {
        put_order(map, invocation);
        uint32_t stream = client_start(client, "jobs.exec", buffer_slice(&params));
        console_resume(console);
        status = attend(console, client, stream, error);
    }
    console_destroy(console);
    buffer_free(&params);
    return status;
}

int command_exec(struct invocation *invocation, struct error *error)
{
    int64_t rank = 0;
    if (!members_read_number("rank", invocation_value(invocation, "rank"), 0, &rank, error))
        return COMMAND_FAILED;
    struct session session;
    struct follower follower = {&session};
    bool ok = session_open(&session, invocation, error) &&
              session_call_job(&session, "jobs.get", invocation->operands.items[0], &follower.job,
                               error) &&
              members_check_is_one(buffer_slice(&follower.job), error);
    int status = ok ? visit(&follower, invocation, rank, error) : COMMAND_FAILED;
    follower_free(&follower);
    session_close(&session);
    return status;
}
