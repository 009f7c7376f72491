/* wait and logs. */
#include "cli/follow.h"
#include "cli/job_view.h"
#include "cli/members.h"
#include "cli/print.h"

/* Every id is checked before any wait, and "last" is fixed as what it then means. */
int command_wait(struct invocation *invocation, struct error *error)
{
    struct session session;
    size_t count = invocation->operands.count;
    struct follower *followers = memory_zeroed(count, sizeof(*followers));
    bool ok = session_open(&session, invocation, error);
    for (size_t i = 0; ok && i < count; i++) {
        followers[i] = (struct follower){&session, .only_rank = -1};
        ok = session_call_job(&session, "jobs.get", invocation->operands.items[i],
                              &followers[i].job, error);
    }
    int first_failure = 0;
    for (size_t i = 0; i < count; i++) {
        int status = ok ? follower_run(&followers[i], error) : COMMAND_FAILED;
        ok = status != COMMAND_FAILED;
        first_failure = first_failure ? first_failure : status;
        if (ok && invocation->json)
            print_json(buffer_slice(&followers[i].job));
        follower_free(&followers[i]);
    }
    free(followers);
    session_close(&session);
    return ok ? first_failure : COMMAND_FAILED;
}

int command_logs(struct invocation *invocation, struct error *error)
{
    struct session session;
    struct follower follower = {&session, .shows_output = true, .only_rank = -1};
    if (!members_read_number("rank", invocation->rank, 0, &follower.only_rank, error) ||
        !members_read_number("attempt", invocation->attempt, 1, &follower.only_attempt, error))
        return COMMAND_FAILED;
    bool ok = session_open(&session, invocation, error) &&
              session_call_job(&session, "jobs.get", invocation->operands.items[0], &follower.job,
                               error) &&
              members_check_is_one(buffer_slice(&follower.job), error);
    if (ok && msgpack_get_int(buffer_slice(&follower.job), "attempt", 0) == 0)
        job_view_notice(buffer_slice(&follower.job));
    ok = ok && follower_show(&follower, invocation->follow, error);
    follower_free(&follower);
    session_close(&session);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}
