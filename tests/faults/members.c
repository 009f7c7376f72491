#include "members.h"

#include <signal.h>

#include "agent/members.h"
#include "network.h"
#include "os/clock.h"
#include "promises.h"
#include "schedule/lease.h"

struct members {
    struct members_options options;
    struct process *process;
    int64_t contact_us; /* long ago, until the broker has answered */
};

static run_array runs;

const run_array *runs_all(void)
{
    return &runs;
}

void runs_end(void)
{
    ARRAY_FREE(&runs);
}

static struct run *find(const struct host *host, struct member_id id)
{
    ARRAY_EACH (run, &runs) {
        if ((*run)->is_known && (*run)->host == host &&
            slice_equal(member_id_key(&(*run)->id), member_id_key(&id)))
            return *run;
    }
    return NULL;
}

static void announce(void *context)
{
    const struct run *run = context;
    const struct members_options *options = &run->host->members->options;
    if (run->is_known)
        options->changed(options->sink.context, &run->report);
}

static void end(struct run *run)
{
    SAY(run->host->node, RUN_FORMAT " %s", RUN_ARGS(run), run->ending.detail);
    run->has_finished = run->phase == RUN_WORKING;
    run->phase = RUN_OVER;
    run->report = run->ending;
    run->report.ended_at_ms = clock_wall_ms() + run->host->node->skew_ms;
    if (run->host->node->process)
        world_after(pick_span(50, 5 * MS), run->host->node->process, announce, run);
}

/* A command may well obey by exiting with 0. */
static void wind_up(struct run *run, enum run_phase phase)
{
    if (phase <= run->phase)
        return;
    bool is_killed = phase == RUN_DYING;
    int64_t at_us =
        world.now_us + (is_killed ? pick_span(100, 200 * MS) : pick_span(MS, GRACE_MS * MS));
    if (run->ending.fate != MEMBER_LOST || run->phase == RUN_HELD)
        run->ending = member_report_end(run->id, MEMBER_EXITED,
                                        is_killed    ? MEMBER_EXIT_SIGNAL + SIGKILL
                                        : chance(25) ? 0
                                                     : MEMBER_EXIT_SIGNAL + SIGTERM,
                                        "was stopped");
    if (at_us < run->ends_at_us)
        run->ends_at_us = at_us;
    run->phase = phase;
}

static void start(struct run *run)
{
    const struct submission *submission = run->submission;
    SAY(run->host->node, RUN_FORMAT " starts, on CPUs %x and GPUs %x", RUN_ARGS(run), run->cpus,
        run->gpus);
    int64_t code = submission->fails && run->id.rank == 0 ? failing_code(run->id.attempt) : 0;
    run->ending = member_report_end(run->id, MEMBER_EXITED, code, "exited with %" PRId64, code);
    run->ends_at_us = submission->is_endless
                          ? NEVER
                          : world.now_us + submission->work_us + pick(submission->work_us);
    promises_see_start(run);
    run->phase = RUN_WORKING;
    run->has_started = true;
}

static int64_t lease_ends_at_us(const struct run *run)
{
    if (!run->kill_after_us || run->phase == RUN_HELD || run->phase == RUN_DYING)
        return NEVER;
    return run->contact_us + (run->phase == RUN_WORKING ? run->stop_after_us : run->kill_after_us);
}

/* As exec/vigil.c does. */
static void advance(void *context)
{
    struct run *run = context;
    if (run->phase == RUN_HELD &&
        (!run->kill_after_us || world.now_us < run->contact_us + run->stop_after_us))
        start(run);
    if (world.now_us >= run->ends_at_us) {
        end(run);
        return;
    }
    if (world.now_us >= lease_ends_at_us(run)) {
        if (run->phase == RUN_WORKING) {
            run->ending = member_report_end(run->id, MEMBER_LOST, 0, "stopped itself");
            world.tallies[TALLY_SELF_STOPS]++;
        }
        wind_up(run, run->phase + 1);
    }
    int64_t at_us =
        lease_ends_at_us(run) < run->ends_at_us ? lease_ends_at_us(run) : run->ends_at_us;
    run->next = at_us == NEVER ? NULL : world_after(at_us - world.now_us, NULL, advance, run);
}

static void look_again(struct run *run)
{
    if (run->next)
        run->next->fire = NULL;
    run->next = world_after(0, NULL, advance, run);
}

void run_prolong(struct run *run)
{
    if (run->phase == RUN_WORKING)
        run->ends_at_us = NEVER;
}

void runs_lose_power(struct host *host)
{
    host->absent_at_us = NEVER;
    ARRAY_EACH (each, &runs) {
        struct run *run = *each;
        if (run->host != host || !run->is_known)
            continue;
        if (run->next)
            run->next->fire = NULL;
        if (run->phase != RUN_OVER || chance(30))
            run->report = member_report_end(run->id, MEMBER_LOST, 0, "was lost with its host");
        run->phase = RUN_OVER;
        run->is_known = chance(70);
    }
}

static void launch(struct members *members, struct host *host, struct slice order)
{
    struct run *run = find(host, member_id_decode(order));
    if (run) {
        if (run->phase == RUN_OVER)
            announce(run);
        return;
    }
    struct lease lease =
        lease_of(msgpack_get_int(order, "lease_ms", 0), msgpack_get_int(order, "grace_ms", 0));
    run = ARENA_NEW(&world.arena, struct run);
    *run = (struct run){member_id_decode(order), host, .is_known = true};
    run->report.id = run->id;
    run->stop_after_us = lease.stop_after_ms * MS;
    run->kill_after_us = lease.kill_after_ms * MS;
    run->contact_us = members->contact_us;
    run->ending = member_report_end(run->id, MEMBER_LOST, 0, "never got a lease");
    run->ends_at_us = world.now_us + run->stop_after_us;
    struct slice cpus = msgpack_items(msgpack_get(order, "cpus"));
    for (int64_t cpu; msgpack_take_int(&cpus, HOST_CPUS - 1, &cpu);)
        run->cpus |= 1U << cpu;
    struct slice gpus = msgpack_get_bytes(msgpack_get(order, "variables"), "CUDA_VISIBLE_DEVICES");
    for (int gpu = 0; gpu < HOST_GPUS; gpu++)
        run->gpus |= slice_holds(gpus, (char)('0' + gpu)) ? 1U << gpu : 0;
    promises_see_launch(run, order);
    ARRAY_PUSH(&runs, run);
    look_again(run);
}

void members_serve(struct members *members, struct rpc_stream *stream, struct slice method,
                   struct slice params)
{
    struct host *host = host_of(members->process->node);
    struct run *run = find(host, member_id_decode(params));
    promises_see_order(host, method, network_sender().epoch);
    if (slice_is(method, "member.launch")) {
        launch(members, host, params);
    } else if (slice_is(method, "member.stop") && run && run->phase != RUN_OVER) {
        promises_see_stop(run);
        wind_up(run, stop_mode_decode(params) == STOP_KILL ? RUN_DYING : RUN_STOPPING);
        look_again(run);
    } else if (slice_is(method, "member.forget") && run && run->phase == RUN_OVER) {
        run->is_known = false;
    }
    rpc_reply(stream, (struct slice){0});
}

void members_list(const struct members *members, struct buffer *out)
{
    struct process *agent = members->process;
    REQUIRE(network_sender().epoch >= agent->epoch,
            "%s goes back from epoch %" PRId64 " to %" PRId64, agent->node->name, agent->epoch,
            network_sender().epoch);
    agent->epoch = network_sender().epoch;
    struct msgpack_open list = msgpack_begin_array(out);
    ARRAY_EACH (run, &runs) {
        if ((*run)->is_known && (*run)->host->node == agent->node)
            member_report_encode(&(*run)->report, msgpack_item(list));
    }
}

void members_note_contact(struct members *members, int64_t sent_at_ms)
{
    struct host *host = host_of(members->process->node);
    members->contact_us = host->node->booted_at_us + sent_at_ms * MS;
    if (!network_sender().is_unaware)
        promises_see_contact(host, members->contact_us);
    ARRAY_EACH (each, &runs) {
        struct run *run = *each;
        if (run->host != host || run->phase == RUN_OVER || run->contact_us > members->contact_us)
            continue;
        run->contact_us = members->contact_us;
        if (run->phase == RUN_HELD)
            look_again(run);
    }
}

struct members *members_start(uv_loop_t *loop, const struct members_options *options,
                              struct error *error)
{
    (void)error;
    struct members *members = MEMORY_NEW(struct members);
    *members = (struct members){*options, process_of(loop), -NEVER};
    return host_of(members->process->node)->members = members;
}

void members_stop(struct members *members)
{
    free(members);
}

void members_replay(struct members *members)
{
    (void)members;
}
