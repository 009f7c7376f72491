/* Fills one domain with a gang: puts its hosts in an order, and takes from each in turn what the
 * gang's rules allow. If the order that the gang prefers breaks a rule, plainer ones are tried. */
#include "place/squad.h"

typedef ARRAY(struct post *) post_list;

struct run {
    struct range range;
    int64_t capacity;
    double cost;
};

typedef ARRAY(struct run) run_array;

static bool agree(const struct post *a, const struct post *b, enum reach from)
{
    bool all = a->kind == b->kind;
    for (enum reach reach = from; all && reach < REACH_ANYWHERE; reach++)
        all = a->ids[reach] == b->ids[reach];
    return all;
}

struct range squad_next_run(struct range *rest, enum reach reach)
{
    struct range run = {rest->begin, rest->begin + 1};
    while (run.end < rest->end && agree(run.begin, run.end, reach))
        run.end++;
    rest->begin = run.end;
    return run;
}

/* The mark of the host's domain, for one of the values that must be unique. */
static uint32_t *mark_of(const struct squad *squad, size_t which, const struct machine *machine)
{
    uint32_t *marks = squad->marks;
    for (size_t i = 0;; i++) {
        const struct domains *domains =
            fleet_domains(squad->search->fleet, squad->formation->unique.items[i]);
        if (i == which)
            return &marks[domains_of(domains, machine)];
        marks += domains->count;
    }
}

int64_t squad_capacity(struct squad *squad, struct range range)
{
    int64_t capacity = 0;
    for (const struct post *post = range.begin; post < range.end; post++)
        capacity += post->room;
    for (size_t which = 0; capacity > 1 && which < squad->formation->unique.count; which++) {
        int64_t distinct = 0;
        squad->stamp++;
        for (const struct post *post = range.begin; post < range.end; post++) {
            uint32_t *mark = mark_of(squad, which, post->candidate->lot->machine);
            distinct += *mark != squad->stamp;
            *mark = squad->stamp;
        }
        capacity = distinct < capacity ? distinct : capacity;
    }
    return capacity;
}

static int compare_runs(const void *first, const void *second)
{
    const struct run *a = first, *b = second;
    if (a->capacity != b->capacity)
        return a->capacity > b->capacity ? -1 : 1;
    if (a->cost != b->cost)
        return a->cost < b->cost ? -1 : 1;
    return (a->range.begin > b->range.begin) - (a->range.begin < b->range.begin);
}

/* The largest first. */
static run_array runs_of(struct squad *squad, struct range range, enum reach reach)
{
    run_array runs = {0};
    ARRAY_RESERVE(&runs, 1);
    while (range.begin < range.end) {
        struct range run = squad_next_run(&range, reach);
        ARRAY_PUSH(&runs, (struct run){run, squad_capacity(squad, run),
                                       reach ? 0 : candidate_cost(run.begin->candidate)});
    }
    qsort(runs.items, runs.count, sizeof(*runs.items), compare_runs);
    return runs;
}

static void list(post_list *order, struct range range)
{
    for (struct post *post = range.begin; post < range.end; post++) {
        if (!post->is_listed)
            ARRAY_PUSH(order, post);
        post->is_listed = true;
    }
}

/* In the fewest domains at each reach: the largest ones whole, and the rest in the tightest. */
static void list_compactly(struct squad *squad, post_list *order, struct range range,
                           enum reach reach, int64_t wanted)
{
    run_array runs = runs_of(squad, range, reach);
    for (size_t at = 0; at < runs.count && wanted > 0; at++) {
        const struct run *run = &runs.items[at];
        for (size_t other = at; other < runs.count && runs.items[other].capacity >= wanted; other++)
            run = runs.items[other].capacity < run->capacity ? &runs.items[other] : run;
        if (reach == REACH_HOST)
            list(order, run->range);
        else
            list_compactly(squad, order, run->range, reach - 1,
                           wanted < run->capacity ? wanted : run->capacity);
        wanted -= run->capacity;
    }
    ARRAY_FREE(&runs);
}

static int compare_keys(const void *first, const void *second)
{
    const struct post *a = *(struct post *const *)first, *b = *(struct post *const *)second;
    return a->key != b->key ? (a->key < b->key ? -1 : 1)
                            : (a->turn > b->turn) - (a->turn < b->turn);
}

/* Equals keep their order. */
static void sort_by_key(post_list *order)
{
    for (uint32_t turn = 0; turn < order->count; turn++)
        order->items[turn]->turn = turn;
    if (order->count)
        qsort((void *)order->items, order->count, sizeof(*order->items), compare_keys);
}

/* So that it goes round the domains, a host from each. */
static void scatter(const struct squad *squad, post_list *order)
{
    ARRAY_EACH (post, order)
        (*post)->key = candidate_cost((*post)->candidate);
    sort_by_key(order);
    for (enum reach reach = REACH_RACK; reach <= squad->formation->scatter; reach++) {
        const struct domains *domains = fleet_domains_at(squad->search->fleet, reach);
        uint32_t *seen = memory_zeroed(domains->count, sizeof(*seen));
        ARRAY_EACH (post, order)
            (*post)->key = seen[domains_of(domains, (*post)->candidate->lot->machine)]++;
        free(seen);
        sort_by_key(order);
    }
}

static void sort_by_units(struct squad *squad, post_list *order, struct range range)
{
    enum resreq_preference preference = squad->formation->units->preference;
    for (uint32_t number = 0; range.begin < range.end; number++) {
        struct range unit = squad_next_run(&range, REACH_RACK);
        int64_t capacity = preference == RESREQ_PREFER_CONFIG ? 0 : squad_capacity(squad, unit);
        for (struct post *post = unit.begin; post < unit.end; post++)
            post->key =
                0x1p21 * (double)(preference == RESREQ_PREFER_MAXAVAIL ? -capacity : capacity) +
                number;
    }
    sort_by_key(order);
}

struct filling {
    struct squad *squad;
    int64_t left;
    int64_t *quotas; /* by unit, with `cu`: how many more it may take; -1 until it is first used */
    int64_t units_left;
    double price;
};

static bool is_unique(const struct squad *squad, const struct machine *machine)
{
    for (size_t which = 0; which < squad->formation->unique.count; which++) {
        if (*mark_of(squad, which, machine) == squad->stamp)
            return false;
    }
    return true;
}

static void note_host(struct filling *filling, const struct machine *machine, bool uses_unit)
{
    struct squad *squad = filling->squad;
    const struct resreq_units *units = uses_unit ? squad->formation->units : NULL;
    for (size_t which = 0; which < squad->formation->unique.count; which++)
        *mark_of(squad, which, machine) = squad->stamp;
    int64_t *quota =
        units ? &filling
                     ->quotas[domains_of(fleet_domains(squad->search->fleet, units->type), machine)]
              : NULL;
    if (quota && *quota < 0) {
        *quota = INT64_MAX;
        filling->units_left--;
    }
}

static void take_from(struct filling *filling, struct post *post, int64_t most)
{
    const struct machine *machine = post->candidate->lot->machine;
    int64_t *quota = filling->quotas ? &filling->quotas[post->ids[REACH_RACK]] : NULL;
    int64_t count = post->room - post->taken < most ? post->room - post->taken : most;
    if (quota && (*quota >= 0 || filling->units_left <= 0))
        count = *quota < count ? *quota : count;
    count = count >= filling->left ? filling->left : count - count % post->tile;
    if (count <= 0 || !is_unique(filling->squad, machine))
        return;
    note_host(filling, machine, true);
    bool keeps_host = search_traits(filling->squad->search)->keeps_host;
    filling->price += post->candidate->price * (double)(keeps_host ? !post->taken : count);
    post->taken += count;
    filling->left -= count;
    if (quota)
        *quota -= count;
}

/* Shares the members evenly among the fewest units that can take that. */
static bool balance(struct filling *filling, struct range range)
{
    run_array units = runs_of(filling->squad, range, REACH_RACK);
    int64_t members = filling->left, count = 1;
    while (count <= (int64_t)units.count &&
           (units.items[count - 1].capacity < members / count ||
            (members % count && units.items[members % count - 1].capacity <= members / count)))
        count++;
    bool ok = count <= (int64_t)units.count && count <= filling->units_left;
    for (int64_t i = 0; ok && i < count; i++)
        filling->quotas[units.items[i].range.begin->ids[REACH_RACK]] =
            members / count + (i < members % count);
    filling->units_left = 0;
    ARRAY_FREE(&units);
    return ok;
}

static bool begin(struct filling *filling, struct range range)
{
    struct squad *squad = filling->squad;
    const struct search *search = squad->search;
    const struct resreq_units *units = squad->formation->units;
    if (units) {
        size_t count = fleet_domains(search->fleet, units->type)->count;
        filling->quotas = memory_zeroed(count, sizeof(*filling->quotas));
        memset(filling->quotas, -1, count * sizeof(*filling->quotas));
        filling->units_left = units->most_units ? units->most_units : INT64_MAX;
    }
    bool ok = !units || !units->balance || balance(filling, range);
    for (struct post *post = range.begin; post < range.end; post++)
        post->taken = 0;
    squad->stamp++;
    for (size_t i = 0; search->kin && i < search->kin->count; i++)
        note_host(filling, search->kin->items[i], !squad->formation->has_own_units);
    return ok;
}

static bool fill_in_order(struct squad *squad, struct range range, const post_list *order,
                          bool goes_round)
{
    struct filling filling = {squad, squad->members, .price = squad->spent};
    const struct needs *needs = squad->search->demand->needs;
    bool ok = begin(&filling, range);
    /* A host that is too small for a whole tile may take the last members, on a later round. */
    for (int64_t before = 0; ok && filling.left && filling.left != before;) {
        before = filling.left;
        for (size_t i = 0; i < order->count && filling.left; i++)
            take_from(&filling, order->items[i], goes_round ? order->items[i]->tile : INT64_MAX);
    }
    free(filling.quotas);
    return ok && !filling.left &&
           (!needs || bound_admits(needs->spec->policy.cost_per_hour, filling.price));
}

enum manner {
    MANNER_PREFERRED,
    MANNER_COMPACT,
    MANNER_CHEAPEST,
    MANNER_COUNT,
};

/* False if there is no such order, other than one that comes later. */
static bool put_in_order(struct squad *squad, struct range range, enum manner manner,
                         post_list *order)
{
    const struct resreq_units *units = squad->formation->units;
    bool by_units = units && units->preference != RESREQ_PREFER_BESTFIT;
    bool is_scattered = squad->formation->is_scattered;
    if (manner == MANNER_PREFERRED
            ? !squad->has_wishes && !by_units && !is_scattered
            : manner == MANNER_CHEAPEST && isnan(range.begin->candidate->price))
        return false;
    order->count = 0;
    for (struct post *post = range.begin; post < range.end; post++)
        post->is_listed = false;
    list_compactly(squad, order, range, REACH_REGION, squad->members);
    list(order, range);
    if (manner == MANNER_COMPACT)
        return true;
    bool keeps_hosts = search_traits(squad->search)->keeps_host;
    ARRAY_EACH (post, order) {
        const struct candidate *candidate = (*post)->candidate;
        double price = candidate->price / (double)(keeps_hosts ? (*post)->room : 1);
        (*post)->key = manner == MANNER_PREFERRED ? candidate->wish
                       : isnan(price)             ? INFINITY
                                                  : price;
    }
    sort_by_key(order);
    if (manner == MANNER_PREFERRED && is_scattered)
        scatter(squad, order);
    else if (manner == MANNER_PREFERRED && by_units)
        sort_by_units(squad, order, range);
    return true;
}

bool squad_fill(struct squad *squad, struct range range)
{
    post_list order = {0};
    bool is_filled = false;
    bool is_scattered = squad->formation->is_scattered;
    for (enum manner manner = 0; !is_filled && manner < MANNER_COUNT; manner++) {
        if (!put_in_order(squad, range, manner, &order))
            continue;
        /* Spreading is a wish, and a budget is not. */
        is_filled = fill_in_order(squad, range, &order, is_scattered) ||
                    (is_scattered && manner == MANNER_CHEAPEST &&
                     fill_in_order(squad, range, &order, false));
    }
    ARRAY_FREE(&order);
    return is_filled;
}
