/* Every domain that is large enough is a trial, from single hosts up to all the hosts that agree as
 * the gang requires. They are tried by cost: that of their reach, plus the mean of their best
 * hosts' wishes; and then the tightest first, so that large domains stay whole. */
#include "base/heap.h"
#include "place/room.h"
#include "place/squad.h"

enum {
    /* Trials seldom fail. After so many have, only the widest are left to try. */
    MOST_FAILURES = 32
};

static const struct resreq_span no_span;
static const struct formation no_formation = {.span = &no_span, .closeness = 1};

static const struct formation *formation_of(const struct search *search)
{
    return search->demand->needs ? &search->demand->needs->formation : &no_formation;
}

static uint64_t kind_of(const struct search *search, const struct machine *machine, size_t count)
{
    const struct formation *formation = formation_of(search);
    struct fleet *fleet = search->fleet;
    uint64_t kind = 0;
    if (formation->island_milli) {
        kind = domains_of(fleet_domains(fleet, fleet->ids.nvlink_domain), machine);
        kind = kind ? kind : ~(uint64_t)machine->entity.row;
    }
    for (size_t i = 0; i < count; i++)
        kind = kind * UINT64_C(0x9E3779B97F4A7C15) +
               domains_of(fleet_domains(fleet, formation->same.items[i]), machine);
    return kind;
}

bool gang_are_alike(const struct search *search, const struct machine *a, const struct machine *b)
{
    const struct formation *formation = formation_of(search);
    size_t count = formation->wide_count;
    return kind_of(search, a, count) == kind_of(search, b, count) &&
           (!formation->is_tight || !search->widest ||
            fleet_reach(search->fleet, a, b) < search->widest);
}

static bool is_of_type(const struct fleet *fleet, const struct machine *machine, resource_id id,
                       const char *name)
{
    struct value value = ontology_get(fleet->ontology, machine->entity, id);
    return value.type == VALUE_STRING && !strcmp(value.string, name);
}

static int64_t tile_of(const struct search *search, const struct lot *lot)
{
    const struct resreq_span *span = formation_of(search)->span;
    const struct fleet *fleet = search->fleet;
    ARRAY_EACH (tile, &span->tiles) {
        if (is_of_type(fleet, lot->machine, fleet->ids.type, tile->name) ||
            is_of_type(fleet, lot->machine, fleet->ids.model, tile->name))
            return tile->count;
    }
    if (span->count)
        return span->count;
    struct room empty;
    room_if_empty(&empty, search, lot);
    int64_t all = room_members(&empty, search->demand);
    return all ? all : 1;
}

static void add_post(struct squad *squad, const struct candidate *candidate,
                     const struct domains *const *domains)
{
    const struct search *search = squad->search;
    const struct resreq_span *span = squad->formation->span;
    const struct machine *machine = candidate->lot->machine;
    struct post post = {candidate,
                        kind_of(search, machine, squad->formation->same.count),
                        {candidate->lot->slot},
                        candidate->count,
                        1};
    if (!post.room || (search->kin && search->kin->count &&
                       !gang_are_alike(search, machine, search->kin->items[0])))
        return;
    for (enum reach reach = REACH_RACK; reach < REACH_ANYWHERE; reach++)
        post.ids[reach] = domains[reach] ? domains_of(domains[reach], machine) : 0;
    if (span->kind == RESREQ_SPAN_TILE || span->kind == RESREQ_SPAN_BLOCK)
        post.tile = tile_of(search, candidate->lot);
    int64_t most = squad->formation->unique.count                    ? 1
                   : span->kind == RESREQ_SPAN_TILE                  ? post.tile
                   : span->kind == RESREQ_SPAN_STRIPE && span->count ? span->count
                                                                     : post.room;
    post.room = post.room < most ? post.room : most;
    squad->has_wishes |=
        squad->posts.count && candidate->wish != squad->posts.items->candidate->wish;
    ARRAY_PUSH(&squad->posts, post);
}

static int compare_posts(const void *first, const void *second)
{
    const struct post *a = first, *b = second;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    int reach = REACH_REGION;
    while (reach && a->ids[reach] == b->ids[reach])
        reach--;
    return (a->ids[reach] > b->ids[reach]) - (a->ids[reach] < b->ids[reach]);
}

static struct range all_of(const struct squad *squad)
{
    return (struct range){squad->posts.items, squad->posts.items + squad->posts.count};
}

static void drop_small_units(struct squad *squad, int64_t least)
{
    size_t kept = 0;
    for (struct range rest = all_of(squad); rest.begin < rest.end;) {
        struct range unit = squad_next_run(&rest, REACH_RACK);
        size_t count = squad_capacity(squad, unit) >= least ? (size_t)(unit.end - unit.begin) : 0;
        memmove(&squad->posts.items[kept], unit.begin, count * sizeof(*unit.begin));
        kept += count;
    }
    squad->posts.count = kept;
}

static void muster(struct squad *squad, const candidate_array *candidates)
{
    struct fleet *fleet = squad->search->fleet;
    const struct resreq_units *units = squad->formation->units;
    const struct domains *domains[REACH_ANYWHERE] = {0};
    size_t marks = 0;
    for (enum reach reach = REACH_RACK; !units && reach < REACH_ANYWHERE; reach++)
        domains[reach] = fleet_domains_at(fleet, reach);
    if (units)
        domains[REACH_RACK] = fleet_domains(fleet, units->type);
    ARRAY_EACH (id, &squad->formation->unique)
        marks += fleet_domains(fleet, *id)->count;
    squad->marks = marks ? memory_zeroed(marks, sizeof(*squad->marks)) : NULL;
    ARRAY_RESERVE(&squad->posts, candidates->count + 1);
    ARRAY_EACH (candidate, candidates)
        add_post(squad, candidate, domains);
    if (squad->posts.count)
        qsort(squad->posts.items, squad->posts.count, sizeof(*squad->posts.items), compare_posts);
    if (units && units->usable_slots)
        drop_small_units(squad, units->usable_slots < squad->members ? units->usable_slots
                                                                     : squad->members);
}

/* The mean wish of the members, if each went to the best host that is left. */
static double mean_wish(const struct squad *squad, struct range range, struct heap *scratch)
{
    scratch->all.count = 0;
    for (struct post *post = range.begin; post < range.end; post++)
        heap_push(scratch, (struct heap_item){{post->candidate->wish}, post});
    double sum = 0;
    for (int64_t left = squad->members; left > 0 && heap_top(scratch);) {
        const struct post *post = heap_pop(scratch).value;
        sum += post->candidate->wish * (double)(post->room < left ? post->room : left);
        left -= post->room;
    }
    return sum / (double)squad->members;
}

static bool is_tried(const struct squad *squad, enum reach reach)
{
    const struct formation *formation = squad->formation;
    const struct resreq_units *units = formation->units;
    enum reach widest = squad->search->widest;
    if (formation->span->kind == RESREQ_SPAN_ONE_HOST || squad->members == 1)
        return reach == REACH_HOST;
    if (formation->is_tight)
        return !widest || reach < widest;
    return reach == REACH_ANYWHERE ||
           !(formation->is_scattered || (units && units->preference != RESREQ_PREFER_BESTFIT));
}

/* How many members would have to share a domain. A wider domain outweighs all the narrower. */
static double crowding(const struct squad *squad, struct range range)
{
    double sum = 0;
    for (int reach = (int)squad->formation->scatter; reach >= REACH_HOST; reach--) {
        int64_t left = squad->members;
        for (struct range rest = range; left && rest.begin < rest.end; left--)
            squad_next_run(&rest, (enum reach)reach);
        sum = sum * (double)squad->members + (double)left;
    }
    return sum;
}

/* Of trials that cost the same, the one with the least of this comes first. */
static double slack_of(const struct squad *squad, struct range range, enum reach reach,
                       int64_t capacity)
{
    if (reach == REACH_HOST)
        return range.begin->candidate->terms[TERM_PACKING];
    return squad->formation->is_scattered ? crowding(squad, range) : (double)capacity;
}

/* Each has the first post of its range, and its reach in the last key. */
static void list_trials(struct squad *squad, struct heap *trials)
{
    struct heap scratch = {0};
    for (enum reach reach = REACH_HOST; reach <= REACH_ANYWHERE; reach++) {
        for (struct range rest = all_of(squad); is_tried(squad, reach) && rest.begin < rest.end;) {
            struct range range = squad_next_run(&rest, reach);
            bool is_domain =
                reach == REACH_HOST || reach == REACH_ANYWHERE || range.begin->ids[reach];
            int64_t capacity = is_domain ? squad_capacity(squad, range) : 0;
            if (capacity < squad->members)
                continue;
            double cost = squad->formation->closeness * reach +
                          (squad->has_wishes ? mean_wish(squad, range, &scratch) : 0);
            double slack = slack_of(squad, range, reach, capacity);
            double position = (double)(range.begin - squad->posts.items);
            heap_push(trials, (struct heap_item){{cost, slack, 8 * position + reach}, range.begin});
        }
    }
    heap_free(&scratch);
}

static void take_berths(const struct squad *squad, struct range range,
                        struct arrangement *arrangement)
{
    bool keeps_hosts = search_traits(squad->search)->keeps_host;
    for (const struct post *post = range.begin; post < range.end; post++) {
        const struct candidate *candidate = post->candidate;
        if (!post->taken)
            continue;
        ARRAY_PUSH(&arrangement->berths, (struct berth){candidate->lot, squad->search->demand,
                                                        post->taken, candidate->gpu_free_milli});
        arrangement->price += candidate->price * (double)(keeps_hosts ? 1 : post->taken);
    }
}

bool gang_arrange(const struct search *search, const candidate_array *candidates,
                  struct arrangement *arrangement)
{
    struct squad squad = {search, formation_of(search), search->demand->members,
                          .spent = arrangement->price};
    struct heap trials = {0};
    bool is_found = false;
    muster(&squad, candidates);
    list_trials(&squad, &trials);
    for (int failures = 0; !is_found && heap_top(&trials); failures++) {
        struct heap_item trial = heap_pop(&trials);
        enum reach reach = (enum reach)((int64_t)trial.keys[2] % 8);
        if (failures >= MOST_FAILURES && reach != REACH_HOST && is_tried(&squad, reach + 1) &&
            reach < REACH_ANYWHERE)
            continue;
        struct range range =
            squad_next_run(&(struct range){trial.value, all_of(&squad).end}, reach);
        if (!(is_found = squad_fill(&squad, range)))
            continue;
        take_berths(&squad, range, arrangement);
        arrangement->reach = reach > arrangement->reach ? reach : arrangement->reach;
    }
    heap_free(&trials);
    ARRAY_FREE(&squad.posts);
    free(squad.marks);
    return is_found;
}
