#include "election.h"

#include "network.h"

#define ROUND_US (200 * MS)

struct place {
    struct candidate *candidate;
    int64_t lease;
    int64_t ends_at_us;
};

static struct {
    struct place queue[64]; /* dead brokers stay in it until their leases end */
    size_t count;
    int64_t last_lease;
} election;

void election_begin(void)
{
    election.count = 0;
    election.last_lease = 0;
}

bool store_is_within_reach(const struct process *process)
{
    return network_reaches(process->node, world.store) &&
           network_reaches(world.store, process->node);
}

/* As in etcd, every lease gets its whole time again after an outage of the store itself. */
static void expire(void)
{
    size_t kept = 0;
    for (struct place *place = election.queue; place < election.queue + election.count; place++) {
        if (world.store->is_off && place->ends_at_us > world.now_us)
            place->ends_at_us = world.now_us + LEASE_US;
        if (place->ends_at_us > world.now_us)
            election.queue[kept++] = *place;
    }
    election.count = kept;
}

static struct place *place_of(int64_t lease)
{
    expire();
    for (size_t i = 0; i < election.count; i++) {
        if (election.queue[i].lease == lease)
            return &election.queue[i];
    }
    return NULL;
}

bool election_is_led_by(int64_t lease)
{
    return place_of(lease) == election.queue;
}

struct process *election_leader(void)
{
    expire();
    return election.count ? election.queue[0].candidate->process : NULL;
}

void election_revoke(void)
{
    if (!election_leader())
        return;
    SAY(election_leader()->node, "ITS LEASE IS REVOKED");
    election_leader()->unaware_until_us = election.queue[0].candidate->leads_until_us;
    election.queue[0].ends_at_us = 0;
}

void election_resign(const struct candidate *candidate)
{
    struct place *place = place_of(candidate->lease);
    if (place && !candidate->process->is_dead && store_is_within_reach(candidate->process))
        place->ends_at_us = 0;
}

static void tell(struct candidate *candidate, const struct store_standing *standing, uint64_t news)
{
    if (news == candidate->told)
        return;
    candidate->told = news;
    candidate->term = standing->is_leader ? candidate->lease : 0;
    candidate->terms.changed(candidate->terms.context, standing);
}

/* In the order that store/etcd.c keeps: a term's end, its commit's `done`, and then the next. */
static void renew(struct candidate *candidate)
{
    struct place *place = place_of(candidate->lease);
    if (!place) {
        place = &election.queue[election.count++];
        *place = (struct place){candidate, candidate->lease = ++election.last_lease};
    }
    place->ends_at_us = world.now_us + LEASE_US;
    bool is_first = place == election.queue;
    candidate->leads_until_us = is_first ? place->ends_at_us - 2 * ROUND_US : 0;
    bool leads = is_first && (candidate->term ? candidate->term == candidate->lease
                                              : !*candidate->is_committing);
    const char *addresses[COUNT_OF(election.queue)];
    uint64_t news = leads;
    for (size_t i = 0; i < election.count; i++) {
        addresses[i] = election.queue[i].candidate->terms.address;
        news = news * 1000003 + 2 * (uint64_t)election.queue[i].lease;
    }
    tell(candidate,
         &(struct store_standing){leads, is_first && !leads ? NULL : addresses[0], addresses,
                                  election.count},
         news);
}

/* A machine that was frozen, clocks and all, takes a while to find out what it has missed. */
static void take_round(void *context)
{
    static const struct error fault = {ERROR_UNAVAILABLE, "the store does not answer"};
    struct candidate *candidate = context;
    struct process *process = candidate->process;
    bool has_woken = candidate->woken_at_us != process->paused_until_us;
    candidate->woken_at_us = process->paused_until_us;
    world_after(has_woken ? pick_span(100, LEASE_US) : ROUND_US, process, take_round, candidate);
    if (has_woken)
        return;
    if (store_is_within_reach(process))
        renew(candidate);
    else if (world.now_us >= candidate->leads_until_us)
        tell(candidate, &(struct store_standing){.fault = &fault}, UINT64_MAX);
}

void election_stand(struct candidate *candidate)
{
    world_after(pick(ROUND_US), candidate->process, take_round, candidate);
}
