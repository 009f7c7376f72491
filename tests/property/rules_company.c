/* "Between jobs" and "Reserving values". */
#include "reading.h"

static bool share_a_rack(const struct host *a, const struct host *b)
{
    return a == b || (a->facts[FACT_RACK] && a->facts[FACT_RACK] == b->facts[FACT_RACK]);
}

static bool share_a_tenant(const struct job *a, const struct job *b)
{
    const char *ours = job_consumer(a) + 1, *theirs = job_consumer(b) + 1;
    size_t size = strcspn(ours, "/");
    return size == strcspn(theirs, "/") && strncmp(ours, theirs, size) == 0;
}

static bool cannot_bear(const struct wants *a, const struct wants *b, enum nerve nerve)
{
    int ours = a->feels[nerve], theirs = b->feels[nerve];
    if (nerve == NERVE_CLOCK)
        return (ours == FEELS_CRITICAL && b->slows_clock) ||
               (theirs == FEELS_CRITICAL && a->slows_clock);
    return (ours == FEELS_CRITICAL || theirs == FEELS_CRITICAL) && ours >= FEELS_MEDIUM &&
           theirs >= FEELS_MEDIUM;
}

/* Work that is bound to nothing may run anywhere. */
static uint64_t haunts(const struct seat *seat, enum nerve nerve)
{
    if (!seat->threads)
        return UINT64_MAX >> (64 - seat->host->cpus);
    return seat->threads |
           (seat->roams || nerve == NERVE_MEMORY ? threads_of(seat->host, seat->nodes, UNIT_NODE)
                                                 : 0);
}

uint64_t rule_barred_threads(const struct seat *seat, const struct seat *other)
{
    static const enum unit units[] = {
        [NERVE_MEMORY] = UNIT_NODE, [NERVE_L3] = UNIT_L3, [NERVE_CLOCK] = UNIT_PACKAGE};
    const struct host *host = seat->host;
    uint64_t barred = 0;
    for (enum nerve nerve = 0; nerve < NERVE_DISK; nerve++) {
        if (!cannot_bear(seat->wants, other->wants, nerve))
            continue;
        enum unit unit = seat->roams && nerve == NERVE_L3 ? UNIT_NODE : units[nerve];
        barred |= threads_of(host, units_of(host, haunts(other, nerve), unit), unit);
        if (seat->wants->is_interleaved && (seat->roams || nerve == NERVE_MEMORY))
            return UINT64_MAX;
    }
    return barred;
}

const char *rule_of_neighbours(const struct seat *a, const struct seat *b)
{
    bool are_strangers = a->job != b->job;
    if (b->is_ghost && a->host == b->host)
        return NULL;
    if (are_strangers && (a->wants->keeps_rack || b->wants->keeps_rack) &&
        share_a_rack(a->host, b->host))
        return "a dedicated rack";
    if (a->host != b->host)
        return NULL;
    if (are_strangers && (a->wants->keeps_host || b->wants->keeps_host))
        return "a dedicated host";
    if ((a->wants->keeps_tenant || b->wants->keeps_tenant) && !share_a_tenant(a->job, b->job))
        return "a host that is kept to one tenant";
    if (cannot_bear(a->wants, b->wants, NERVE_DISK))
        return "a disk, though that is critical";
    if (a->threads && rule_barred_threads(a, b) & a->threads)
        return "a node, cache or package, though that is critical";
    return NULL;
}

static bool is_beside(const struct seat *seat, const struct seat *other)
{
    return other->host == seat->host && !other->is_ghost;
}

static const char *rule_of_power(const struct scene *scene, const struct seat *seat)
{
    const struct host *host = seat->host;
    unsigned busy[MOST_HOSTS] = {0};
    int on_host = 0, in_rack = 0;
    if (!seat->gpus || (!host->power_cap_w && !host->rack_power_cap_w))
        return NULL;
    SEAT_EACH (other, scene) {
        if (is_beside(seat, other) ||
            (host->rack_power_cap_w && other->host != host && share_a_rack(host, other->host)))
            busy[other->host - scene->world->hosts] |= other->gpus;
    }
    for (size_t i = 0; i < MOST_HOSTS; i++) {
        for (unsigned gpus = busy[i]; gpus; gpus &= gpus - 1) {
            int watts = host_watts(&scene->world->hosts[i], __builtin_ctz(gpus));
            if (watts < 0 ||
                (scene->is_strict && !scene->world->scheduler.fleet.machines.items[i]->boot_id))
                return "a GPU with no known power limit, under a cap";
            in_rack += watts;
            on_host += &scene->world->hosts[i] == host ? watts : 0;
        }
    }
    if (host->power_cap_w && on_host > host->power_cap_w)
        return "power beyond its host's cap";
    return host->rack_power_cap_w && in_rack > host->rack_power_cap_w
               ? "power beyond its rack's cap"
               : NULL;
}

static double reserved_by(const struct scene *scene, const struct seat *seat, enum stock stock)
{
    const struct wants *wants = seat->wants;
    double amount = wants->amounts[stock];
    if (stock == STOCK_DISK)
        return amount * DISK_UNIT_MIB;
    for (const struct seat *other = scene->seats; wants->scope && other < seat; other++) {
        if (other->job == seat->job && is_beside(seat, other) && other->stocks & BIT(stock))
            return 0;
    }
    if (!wants->duration_ms || !seat->started_at_ms)
        return amount;
    double left =
        1 - (double)(scene->world->now_ms - seat->started_at_ms) / (double)wants->duration_ms;
    return left <= 0 ? 0 : wants->decays && !scene->is_strict ? amount * left : amount;
}

static const char *rule_of_stocks(const struct scene *scene, const struct seat *seat)
{
    for (enum stock stock = 0; stock < STOCK_COUNT; stock++) {
        double sum = 0;
        if (!(seat->stocks & BIT(stock)))
            continue;
        SEAT_EACH (other, scene) {
            if (is_beside(seat, other) && other->stocks & BIT(stock))
                sum += reserved_by(scene, other, stock);
        }
        if (sum > host_number(seat->host, FACT_LICENCE + stock) + 1e-6)
            return "more of a consumable than there is";
    }
    return NULL;
}

static const char *rule_of_nodes(const struct scene *scene, const struct seat *seat)
{
    for (int node = 0; seat->is_memory_bound && node < MOST_NODES; node++) {
        int64_t sum = 0;
        SEAT_EACH (other, scene) {
            if (is_beside(seat, other) && other->is_memory_bound)
                sum += other->node_bytes[node];
        }
        if (sum > seat->host->mem_bytes / host_units(seat->host, UNIT_NODE))
            return "more memory than its NUMA node has";
    }
    return NULL;
}

const char *rule_of_sums(const struct scene *scene, const struct seat *seat)
{
    const char *fault = rule_of_power(scene, seat);
    fault = fault ? fault : rule_of_stocks(scene, seat);
    return fault ? fault : rule_of_nodes(scene, seat);
}

const char *rule_of_partner(const struct scene *scene, const struct seat *seat)
{
    if (!seat->wants->needs_partner || scene->is_ever)
        return NULL;
    SEAT_EACH (other, scene) {
        if (is_beside(seat, other) && other->wants->is_partner &&
            (other->is_running || !scene->is_strict))
            return NULL;
    }
    return "the job that it is to be beside";
}
