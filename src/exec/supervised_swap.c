/* The supervisor's part in swapping: it passes turns to shims, and watches for their files. */
#include "exec/cgroup_limits.h"
#include "exec/shim.h"
#include "exec/shim_files.h"
#include "exec/supervised.h"

enum {
    POLL_MS = 20
};

static void on_poll(void *context)
{
    struct supervisor *supervisor = context;
    const struct supervisor_options *options = &supervisor->options;
    MAP_EACH (entry, &supervisor->members) {
        struct supervised *member = entry->value;
        if (!member->exit || member->report.swap_turn == member->wanted_turn)
            continue;
        member->report.swap_turn = shim_read_turn(options->state_dir, member->report.id);
        if (member->report.swap_turn >= member->wanted_turn) {
            member->wanted_turn = member->report.swap_turn;
            options->changed(options->context, &member->report);
        } else {
            ticker_once(supervisor->swap_poll, POLL_MS);
        }
    }
}

static void move_to(struct supervised *member, struct slice cpus)
{
    member->held = process_mask_decode(cpus);
    member->bound = msgpack_count(cpus) > 0;
    supervised_share_cpus(member->supervisor);
    struct process_move move = {member->shim, supervised_cpus(member)};
    cgroup_set_cpus(&member->cgroup, &move.cpus);
    process_move_trees(&move, 1);
}

void supervisor_swap(struct supervisor *supervisor, struct slice order)
{
    const struct supervisor_options *options = &supervisor->options;
    struct member_id id = member_id_decode(order);
    struct supervised *member = map_get(&supervisor->members, member_id_key(&id));
    int64_t turn = msgpack_get_int(order, "turn", 0);
    if (!member) {
        struct member_report end = member_report_end(id, MEMBER_LOST, 0, "never started");
        options->changed(options->context, &end);
    }
    if (!member || !member->exit || turn < member->wanted_turn)
        return;
    member->wanted_turn = turn;
    member->mem_bytes = msgpack_get_int(order, "mem_bytes", 0);
    move_to(member, msgpack_get(order, "cpus"));
    process_signal_with(watch_fd(member->exit), SHIM_SIGNAL_SWAP, turn);
    if (!supervisor->swap_poll)
        supervisor->swap_poll = ticker_create(supervisor->loop, on_poll, supervisor);
    ticker_once(supervisor->swap_poll, POLL_MS);
}
