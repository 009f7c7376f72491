/* plan: from a broker, or from a file's hosts. */
#include "schedule/plan.h"
#include "cli/commands.h"
#include "cli/plan_view.h"
#include "cli/print.h"
#include "cli/requests.h"
#include "cli/session.h"
#include "cli/site.h"
#include "os/clock.h"
#include "sim/bring_up.h"

static bool plan_on_file(struct invocation *invocation, struct buffer *answer, struct error *error)
{
    struct config *config = site_read(invocation->cluster, CONFIG_SCENARIO, error);
    bool ok = config && requests_gather_one_at(invocation, config, error);
    if (ok) {
        struct scheduler scheduler;
        struct job *job = job_create();
        int64_t now_ms = clock_wall_ms();
        request_copy_terms(&job->request, &invocation->request);
        scheduler_init(&scheduler, config->ontology, &config->governance);
        scheduler.utc_offset_ms = clock_utc_offset_ms();
        bring_up_all(&scheduler, config, now_ms);
        ok = plan_describe(&scheduler, job, now_ms, answer, error);
        job_destroy(job);
        scheduler_free(&scheduler);
    }
    config_destroy(config);
    return ok;
}

static bool plan_on_broker(struct invocation *invocation, struct buffer *answer,
                           struct error *error)
{
    if (!requests_gather_one(invocation, error))
        return false;
    struct buffer params = {0};
    request_encode(&invocation->request, msgpack_field(msgpack_begin_map(&params), "request"));
    bool ok =
        session_call_once(invocation, "jobs.plan", buffer_slice(&params), NULL, answer, error);
    buffer_free(&params);
    return ok;
}

int command_plan(struct invocation *invocation, struct error *error)
{
    struct buffer answer = {0};
    int status = COMMAND_FAILED;
    if ((invocation->cluster ? plan_on_file : plan_on_broker)(invocation, &answer, error)) {
        (invocation->json ? print_json : plan_view_print)(buffer_slice(&answer));
        status = msgpack_get_flag(buffer_slice(&answer), "fits") ? EXIT_SUCCESS : EXIT_UNPLACEABLE;
    }
    buffer_free(&answer);
    return status;
}
