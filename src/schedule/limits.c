/* What ends a job for being outside its bounds: the hosts, a cap, its wait limit or idle limit. */
#include "base/units.h"
#include "place/explain.h"
#include "schedule/quotas.h"
#include "schedule/remedy.h"
#include "schedule/swap.h"
#include "schedule/transition.h"
#include "schedule/trip.h"

#define IDLE_BELOW_PCT 1.0

/* The lowest account whose cap the need is over by itself, or NULL. */
static const struct account *find_cap(const struct account *leaf, const struct job *job,
                                      const struct assets *need, struct buffer *reason)
{
    for (const struct account *account = leaf; account; account = account->parent) {
        for (int is_ceiling = 0; is_ceiling < 2 - job->request.preemptible; is_ceiling++) {
            struct assets whole = account_whole_cap(account);
            const struct assets *cap = is_ceiling ? &account->terms.unpreemptible : &whole;
            struct assets excess = *need;
            assets_add(&excess, cap, -1);
            if (!assets_present(&excess))
                continue;
            reason->size = 0;
            buffer_append_text(reason, "it needs ");
            assets_format(reason, need, assets_present(&excess));
            buffer_printf(reason, ", but %s is capped at ", account_path(account));
            assets_format(reason, cap, assets_present(&excess));
            buffer_append_text(reason, is_ceiling ? " of work that is not preemptible" : "");
            return account;
        }
    }
    return NULL;
}

/* With the hosts that are lost, which may come back. */
static struct assets known_size(const struct pool *pool)
{
    struct assets size = {0};
    ARRAY_EACH (lot, &pool->lots)
        assets_add(&size, &(*lot)->capacity, !(*lot)->machine->only_observes);
    ASSET_EACH (asset) {
        if (size.of[asset] < pool->nominal.of[asset])
            size.of[asset] = pool->nominal.of[asset];
    }
    return size;
}

/* Under every plan, and with all hosts up. The reason is the one for the plan in force. */
static bool is_over_cap(struct board *board, const struct job *job, const struct assets *need,
                        struct buffer *reason)
{
    struct accounts *accounts = &board->accounts;
    const struct account *leaf = accounts_of(accounts, job->allocation.consumer);
    uint32_t in_force = accounts->plan;
    uint32_t plans = (uint32_t)accounts->governance->plans.count;
    if (!find_cap(leaf, job, need, reason))
        return false;
    struct assets size = known_size(board->pool);
    if (!plans && memcmp(&size, &board->pool->nominal, sizeof(size)) == 0)
        return true;
    bool is_over = true;
    for (uint32_t plan = 0; is_over && plan <= plans; plan++) {
        accounts_resolve(accounts, plan < plans ? plan : POLICY_ANY, &size);
        is_over = find_cap(leaf, job, need, reason);
    }
    accounts_resolve(accounts, in_force, &board->pool->nominal);
    return is_over && find_cap(leaf, job, need, reason);
}

/* Another plan may allow it, so with plans it waits. */
static bool is_over_quota(struct board *board, const struct job *job, const struct shape *shape,
                          struct buffer *reason)
{
    const struct governance *governance = board->accounts.governance;
    struct search search = {board->fleet, &shape->demand, HORIZON_EVER};
    if (!governance->quotas.count || governance->plans.count)
        return false;
    reason->size = 0;
    buffer_append_text(reason, "it reserves more than it may: ");
    return !quotas_review(board, accounts_of(&board->accounts, job->allocation.consumer), &search,
                          reason);
}

static bool shuns_its_partner(const struct scheduler *scheduler, const struct job *job,
                              const struct shape *shape, struct buffer *reason)
{
    if (!request_spec(&shape->terms)->policy.colocate_with ||
        !remedy_traits(scheduler, job, shape).keeps_host)
        return false;
    reason->size = 0;
    buffer_append_text(reason, "its hosts would be dedicated to it, so it could never be beside "
                               "another job; remove affinity.colocate_with");
    return true;
}

/* A drained host that is away is expected back, and until then its values are not known. */
static bool may_await_drained(const struct fleet *fleet, const struct shape *shape)
{
    struct assets each = demand_charge(&shape->demand, 0);
    ARRAY_EACH (slot, &fleet->machines) {
        const struct machine *machine = *slot;
        if (!machine || machine->up || !machine->is_drained || machine->only_observes)
            continue;
        struct assets excess = each;
        assets_add(&excess, &machine->capacity, -1);
        if (!machine->plan || !assets_present(&excess))
            return true;
    }
    return false;
}

bool scheduler_is_hopeless(struct scheduler *scheduler, const struct job *job,
                           struct buffer *reason)
{
    const struct shape *shape = scheduler_shape(scheduler, job, false);
    bool is_hopeless = true;
    ARRAY_EACH (prospect, &shape->prospects) {
        struct board *board = &scheduler->boards[prospect->group];
        is_hopeless = is_hopeless && (is_over_cap(board, job, &prospect->need, reason) ||
                                      is_over_quota(board, job, shape, reason));
    }
    if (shape->prospects.count)
        return is_hopeless || shuns_its_partner(scheduler, job, shape, reason);
    const struct catalogue *catalogue = &scheduler->catalogue;
    if (may_await_drained(&scheduler->fleet, shape) ||
        (catalogue->could_run && catalogue->could_run(catalogue->context, job)))
        return false;
    buffer_append_text(reason, "no known host could ever run it: it ");
    place_describe_need(&shape->demand, reason);
    place_explain(&(struct search){&scheduler->fleet, &shape->demand, HORIZON_EVER},
                  shape->groups.items, shape->groups.count, reason);
    return true;
}

/* While some host is not known, it is asked again. */
void scheduler_vet(struct scheduler *scheduler, struct job *job)
{
    job->is_unvetted = !scheduler->knows_all_hosts;
    scheduler->has_unvetted |= job->is_unvetted;
    const struct shape *shape = scheduler_shape(scheduler, job, false);
    if (job->is_unvetted || shape->fault || !job->allocation.consumer)
        return;
    job->had_hope = !shape->prospects.count;
    if (job->had_hope && trip_gives_hope(scheduler->governance, job))
        return;
    struct buffer reason = {0}, change = {0};
    if (scheduler_is_hopeless(scheduler, job, &reason)) {
        if (!shape->prospects.count && remedy_find(scheduler, job, HORIZON_EVER, &change))
            buffer_printf(&reason, "; it could run %s", buffer_text(&change));
        transition_end(scheduler, job, JOB_REFUSED, buffer_take(&reason), scheduler->now_ms);
    }
    buffer_free(&reason);
    buffer_free(&change);
}

static void give_up(struct scheduler *scheduler, struct job *job)
{
    struct buffer reason = {0};
    buffer_append_text(&reason, "passed its wait limit of ");
    units_format_duration(&reason, job->request.wait_limit_ms);
    /* The limit may have passed with no cycle, as while the broker was down. */
    if (scheduler->now_ms - job->allocation.ticket.deadline_ms > SCHEDULER_TICK_MS) {
        buffer_append_text(&reason, " before it could be started");
    } else {
        buffer_append_text(&reason, ": it ");
        scheduler_explain(scheduler, job, &reason);
    }
    transition_end(scheduler, job, JOB_REFUSED, buffer_take(&reason), scheduler->now_ms);
}

void scheduler_give_up_late(struct scheduler *scheduler, int64_t by_ms)
{
    if (by_ms < scheduler->next_deadline_ms)
        return;
    int64_t next_ms = INT64_MAX;
    LIST_EACH (struct job, job, &scheduler->limited, watch_link) {
        int64_t deadline_ms = job->allocation.ticket.deadline_ms;
        if (deadline_ms <= by_ms)
            give_up(scheduler, job);
        else if (deadline_ms < next_ms)
            next_ms = deadline_ms;
    }
    scheduler->next_deadline_ms = next_ms;
}

/* A GPU whose use is unknown is not idle. */
static bool is_idle(const struct fleet *fleet, const struct job *job)
{
    ARRAY_EACH (member, &job->allocation.members) {
        const struct grant *grant = &(*member)->grant;
        for (size_t i = 0; !(*member)->is_shed && i < grant->gpus.count; i++) {
            const struct machine_gpu *gpu = machine_gpu(grant->machine, grant->gpus.items[i].index);
            struct value use = gpu->exists
                                   ? ontology_get(fleet->ontology, gpu->entity, fleet->ids.gpu_util)
                                   : value_unknown();
            if (use.type != VALUE_NUMERIC || use.number >= IDLE_BELOW_PCT)
                return false;
        }
    }
    return true;
}

void scheduler_stop_idle(struct scheduler *scheduler)
{
    scheduler->next_idle_ms = INT64_MAX;
    LIST_EACH (struct job, job, &scheduler->idling, watch_link) {
        if (!is_idle(&scheduler->fleet, job)) {
            job->idle_since_ms = INT64_MAX;
            continue;
        }
        job->idle_since_ms =
            job->idle_since_ms == INT64_MAX ? scheduler->now_ms : job->idle_since_ms;
        int64_t ends_at_ms = job->idle_since_ms + job->request.idle_limit_ms;
        if (scheduler->now_ms < ends_at_ms) {
            if (ends_at_ms < scheduler->next_idle_ms)
                scheduler->next_idle_ms = ends_at_ms;
            continue;
        }
        if (swap_park(scheduler, job, scheduler->now_ms))
            continue;
        struct buffer reason = {0};
        buffer_append_text(&reason, "left its GPUs idle for its idle limit of ");
        units_format_duration(&reason, job->request.idle_limit_ms);
        scheduler->era++;
        transition_stop(scheduler, job, JOB_FAILED, buffer_take(&reason), STOP_SIGNAL);
    }
}
