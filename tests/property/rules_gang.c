/* "Across hosts" and "The resReq's other sections". */
#include <math.h>

#include "reading.h"

const struct part *way_part(const struct way *way, int rank)
{
    return &way->parts[way->part_count > 1 && rank >= way->parts[0].members];
}

int way_members(const struct way *way)
{
    return way->parts[0].members + way->parts[1].members;
}

static bool all_share(const struct seat *seats, int count, enum fact fact)
{
    for (int i = 0; i < count; i++) {
        if (!host_domain(seats[i].host, fact) ||
            host_domain(seats[i].host, fact) != host_domain(seats->host, fact))
            return false;
    }
    return true;
}

enum fact seats_reach(const struct seat *seats, int count)
{
    enum fact reach = FACT_ANYWHERE;
    for (int fact = FACT_REGION; fact >= FACT_NAME; fact--) {
        for (int i = 0; i < count; i++) {
            if (host_domain(seats[i].host, fact) != host_domain(seats->host, fact))
                return reach;
        }
        reach = host_domain(seats->host, fact) ? (enum fact)fact : reach;
    }
    return reach;
}

/* How many of them each host or rack has, by its number. Returns how many have any. */
static int count_by(const struct seat *seats, int count, enum fact fact, int *counts)
{
    int used = 0;
    for (int i = 0; i < count; i++)
        used += !counts[host_domain(seats[i].host, fact)]++;
    return used;
}

/* Whether a host's GPUs count when they are broken is not said. */
static double price_of(const struct scene *scene, const struct seat *seats, int count)
{
    double sum = 0;
    for (int i = 0; i < count; i++) {
        const struct host *host = seats[i].host;
        const int64_t *of = seats[i].amount.of;
        int gpus = host->gpus - (scene->is_strict ? __builtin_popcount(host->broken) : 0);
        double share = fmax((double)of[ASSET_CPU] / 1000 / host->cpus,
                            (double)of[ASSET_MEM] / (double)host->mem_bytes);
        share = of[ASSET_GPU] ? fmax(share, (double)of[ASSET_GPU] / 1000 / fmax(gpus, 1)) : share;
        share = seats->wants->keeps_host ? 1 : share;
        for (int earlier = 0; seats->wants->keeps_host && earlier < i; earlier++)
            share *= seats[earlier].host != host;
        sum += share * host_number(host, FACT_PRICE);
    }
    return sum;
}

const char *rule_of_fellows(const struct scene *scene, const struct seat *seats, int count)
{
    const struct wants *wants = seats->wants;
    for (uint64_t facts = wants->same | wants->unique; facts; facts &= facts - 1) {
        enum fact fact = (enum fact)__builtin_ctzll(facts);
        if (wants->same >> fact & 1 && !all_share(seats, count, fact))
            return "hosts that agree";
        if (wants->unique >> fact & 1 && count_by(seats, count, fact, (int[16]){0}) < count)
            return "a domain for each member";
    }
    if (wants->most_racks && count_by(seats, count, FACT_RACK, (int[16]){0}) > wants->most_racks)
        return "few enough racks";
    if (wants->budget > 0 && price_of(scene, seats, count) > wants->budget + 1e-6)
        return "its budget";
    return NULL;
}

static const char *rule_of_span(const struct part *part, const struct seat *seats, int count)
{
    int counts[16] = {0}, short_ones = 0;
    if (count_by(seats, count, FACT_NAME, counts) > 1 && part->is_on_one_host)
        return "one host";
    for (int host = 1; host <= MOST_HOSTS; host++) {
        if (part->ptile && counts[host] > part->ptile)
            return "its ptile";
        short_ones += (part->ptile && counts[host] % part->ptile) ||
                      (part->block && counts[host] % part->block);
    }
    return short_ones > 1 ? "its ptile or block" : NULL;
}

/* `usablecuslots` is about room rather than use, so only a search can go by it. */
static const char *rule_of_racks(const struct scene *scene, const struct seat *seats, int count)
{
    int counts[16] = {0}, fewest = count, most = 0;
    count_by(seats, count, FACT_RACK, counts);
    for (int rack = 1; rack <= MOST_HOSTS; rack++) {
        fewest = counts[rack] && counts[rack] < fewest ? counts[rack] : fewest;
        most = counts[rack] > most ? counts[rack] : most;
    }
    if (scene->is_strict && fewest < seats->wants->least_in_rack)
        return "racks with enough room";
    return seats->wants->is_balanced && most > fewest + 1 ? "balance" : NULL;
}

static const char *rule_of_island(const struct seat *seats, int count)
{
    unsigned gpus = 0;
    int64_t milli = 0;
    for (int i = 0; i < count; i++) {
        gpus |= seats[i].gpus;
        milli += seats[i].amount.of[ASSET_GPU];
    }
    if (milli > INT64_C(1000) * seats->wants->island_gpus || !milli ||
        all_share(seats, count, FACT_NVLINK_DOMAIN) ||
        (all_share(seats, count, FACT_NAME) && !(gpus & ~rule_island(seats, gpus, ~0U))))
        return NULL;
    return "one domain of linked GPUs";
}

static const char *rule_of_reserves(const struct part *part, const struct seat *seats, int count)
{
    const struct wants *wants = seats->wants;
    unsigned disk = wants->amounts[STOCK_DISK] ? BIT(STOCK_DISK) : 0, all = 0;
    for (int i = 0; i < count; i++) {
        unsigned covered = 0;
        for (int other = 0; other < count; other++) {
            if (other == i || wants->scope == SCOPE_JOB ||
                (wants->scope == SCOPE_HOST && seats[other].host == seats[i].host))
                covered |= seats[other].stocks & ~disk;
        }
        if ((seats[i].stocks & BIT(STOCK_DISK)) != disk || (covered != 0) != part->reserves)
            return "its reserves";
        all |= covered;
    }
    bool is_one =
        all == BIT(STOCK_LICENCE) || (all == BIT(STOCK_TOKEN) && wants->amounts[STOCK_TOKEN]);
    return all && !is_one ? "one alternative of its rusage" : NULL;
}

const char *rule_of_gang(const struct scene *scene, const struct way *way, const struct seat *seats,
                         int count)
{
    const char *fault = rule_of_fellows(scene, seats, count);
    fault = fault ? fault : rule_of_racks(scene, seats, count);
    fault = fault ? fault : rule_of_island(seats, count);
    for (int i = 0; !fault && i < way->part_count; i++) {
        const struct part *part = &way->parts[i];
        const struct seat *first = seats + (i ? way->parts[0].members : 0);
        int size = way->part_count > 1 ? part->members : count;
        fault = rule_of_span(part, first, size);
        fault = fault ? fault : rule_of_reserves(part, first, size);
    }
    return fault;
}
