/* Entitlements as the manual states them: by plain recursion, and by bisecting for the level to
 * which each round of shares fills. */
#include <math.h>

#include "reading.h"

enum {
    NODES = MOST_CONSUMERS + 3
};

/* The consumers, and last a child of the root for those that have been removed. */
struct model {
    struct world *world;
    const struct accounts *accounts; /* for the plan, capacities and past use */
    struct figures *figures;
    size_t count;
    size_t parents[NODES];
    double planned[NODES][BUNDLE_COUNT][ASSET_COUNT];
    double waiting[NODES][BUNDLE_COUNT][ASSET_COUNT];
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator */
#define CHILD_EACH(child, model, node)                                                             \
    for (size_t child = 1; child < (model)->count; child++)                                        \
        if ((model)->parents[child] == (node))
/* NOLINTEND(bugprone-macro-parentheses) */

static const struct policy *policy_of(const struct model *model, size_t node, enum policy_key key)
{
    static const struct policy removed = {.stated = 1U << POLICY_SHARE};
    const struct consumer *consumer = model->accounts->all[node].consumer;
    return consumer ? consumer_policy(consumer, model->accounts->plan, model->accounts->group, key)
                    : &removed;
}

static int64_t stated(const struct model *model, const struct amounts *amounts, enum asset asset,
                      int64_t otherwise)
{
    const struct amount *amount = amounts_find(amounts, asset);
    int64_t whole = model->accounts->nominal.of[asset];
    if (!amount)
        return otherwise;
    return amount->is_percentage ? whole * amount->quantity / 100000 : amount->quantity;
}

#define STATED(key, member, otherwise)                                                             \
    stated(model, &policy_of(model, node, key)->member, asset, otherwise)

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static int64_t own_as_stated(const struct model *model, size_t node, enum asset asset)
{
    int64_t sum = 0;
    CHILD_EACH (child, model, node)
        sum += own_as_stated(model, child, asset);
    return least(STATED(POLICY_OWN, own, sum), STATED(POLICY_LIMIT, limit, ASSETS_MOST));
}

/* It shares `supply` with siblings that, with it, own `sum`. */
static void set_terms(struct model *model, size_t node, enum asset asset, int64_t supply,
                      int64_t sum)
{
    struct figures *figures = &model->figures[node];
    int64_t own = own_as_stated(model, node, asset);
    int64_t kept = own - least(own, STATED(POLICY_LEND, lend, own));
    int64_t scaled = sum > supply ? (int64_t)((__int128)own * supply / sum) : own;
    figures->own.of[asset] = scaled;
    figures->kept.of[asset] = own ? (int64_t)((__int128)kept * scaled / own) : 0;
    figures->cap.of[asset] = least(STATED(POLICY_LIMIT, limit, ASSETS_MOST),
                                   own + STATED(POLICY_BORROW, borrow, ASSETS_MOST));
    figures->unpreemptible.of[asset] = STATED(POLICY_UNPREEMPTIBLE, unpreemptible, ASSETS_MOST);
    sum = 0;
    CHILD_EACH (child, model, node)
        sum += own_as_stated(model, child, asset);
    CHILD_EACH (child, model, node)
        set_terms(model, child, asset, scaled, sum);
}

/* In a rich world this is the scheduler's own answer, which check_prospects() holds to a search. */
static bool could_ever(const struct world *world, const struct job *job, uint32_t group,
                       int64_t members)
{
    const struct line *line = job->allocation.ticket.line;
    return world->is_rich ? line && shape_prospect(line->key.shape, group)
                          : reference_room(world, job, group, NULL) >= members;
}

/* How many more members a job asks of this group. */
static int64_t members_asked(const struct model *model, const struct job *job, int64_t planned)
{
    const struct world *world = model->world;
    uint32_t group = model->accounts->group;
    const struct wants *wants = wants_of(world, job);
    int64_t most = way_members(wants->ways);
    if (wants->after && scheduler_find(&world->scheduler, wants->after)->state != JOB_DONE)
        return 0;
    bool is_requeued = job->state == JOB_STOPPING && job->verdict == JOB_WAITING;
    if (is_requeued || (job->state == JOB_WAITING && !job->allocation.holds.count)) {
        bool could = reference_may_use(world, job, group) &&
                     could_ever(world, job, group, reference_least(world, job));
        return could ? most : 0;
    }
    bool grows = job->state != JOB_STOPPING && !job->is_finishing && planned < most &&
                 job->allocation.board == &world->scheduler.boards[group] &&
                 could_ever(world, job, group, 1);
    return grows ? most - planned : 0;
}

static int64_t count_planned(struct model *model, double *sums, const member_array *members)
{
    int64_t count = 0;
    ARRAY_EACH (each, members) {
        const struct member *member = *each;
        count += member->grant.is_in[TENSE_PLANNED] && !member->is_stuck;
        ASSET_EACH (asset) {
            if (member->grant.is_in[TENSE_PLANNED] &&
                member->grant.lot->group == model->accounts->group)
                sums[asset] += (double)member->grant.amount.of[asset];
        }
    }
    return count;
}

static void count_demand(struct model *model)
{
    JOB_EACH (job, model->world) {
        if (job_has_ended(job))
            continue;
        const struct consumer *consumer = reference_consumer(model->world, job);
        size_t node = consumer ? consumer->index : model->count - 1;
        enum bundle bundle = request_has_gpus(&job->request) ? BUNDLE_DEVICES : BUNDLE_PLAIN;
        double *sums = model->planned[node][bundle];
        int64_t planned = count_planned(model, sums, &job->allocation.members) +
                          count_planned(model, sums, &job->allocation.holds);
        int64_t asked = consumer ? members_asked(model, job, planned) : 0;
        if (!asked)
            continue;
        struct assets need = reference_need(model->world, job, model->accounts->group, 1);
        ASSET_EACH (asset)
            model->waiting[node][bundle][asset] += (double)(asked * need.of[asset]);
    }
}

static double part_wanted(const struct model *model, size_t node, enum bundle bundle,
                          enum asset asset)
{
    double capacity = (double)model->accounts->capacity.of[asset];
    double wanted = model->planned[node][bundle][asset] + model->waiting[node][bundle][asset];
    return capacity > 0 ? wanted / capacity : 0;
}

static double appetite_of(const struct model *model, size_t node, enum asset asset)
{
    double appetite = 0;
    CHILD_EACH (child, model, node)
        appetite += appetite_of(model, child, asset);
    for (enum bundle bundle = 0; bundle < BUNDLE_COUNT; bundle++) {
        double most = 1;
        ASSET_EACH (each)
            most = fmax(most, part_wanted(model, node, bundle, each));
        appetite += part_wanted(model, node, bundle, asset) / most;
    }
    return appetite;
}

/* All that runs, what waits without GPUs, and what is kept. */
static double firm_demand_of(const struct model *model, size_t node, enum asset asset)
{
    double demand = model->planned[node][BUNDLE_DEVICES][asset] +
                    model->planned[node][BUNDLE_PLAIN][asset] +
                    model->waiting[node][BUNDLE_PLAIN][asset];
    CHILD_EACH (child, model, node)
        demand += firm_demand_of(model, child, asset);
    const struct figures *figures = &model->figures[node];
    return fmin(fmax(demand, (double)figures->kept.of[asset]), (double)figures->cap.of[asset]);
}

/* Beyond what is owned, work with GPUs wants the rest only as far as it gets them, and what runs
 * gets them first. */
static double demand_of(const struct model *model, size_t node, enum asset asset)
{
    const double *planned = model->planned[node][BUNDLE_DEVICES];
    const double *waiting = model->waiting[node][BUNDLE_DEVICES];
    double gpus = asset == ASSET_GPU ? INFINITY : model->figures[node].entitled[ASSET_GPU];
    double demand =
        model->planned[node][BUNDLE_PLAIN][asset] + model->waiting[node][BUNDLE_PLAIN][asset];
    if (planned[ASSET_GPU] > 0)
        demand += planned[asset] * fmin(1, gpus / planned[ASSET_GPU]);
    if (waiting[ASSET_GPU] > 0)
        demand += waiting[asset] * fmin(1, fmax(0, gpus - planned[ASSET_GPU]) / waiting[ASSET_GPU]);
    CHILD_EACH (child, model, node)
        demand += demand_of(model, child, asset);
    const struct figures *figures = &model->figures[node];
    demand = fmax(demand, fmin(firm_demand_of(model, node, asset), (double)figures->own.of[asset]));
    return fmin(fmax(demand, (double)figures->kept.of[asset]), (double)figures->cap.of[asset]);
}

static double share_of(const struct model *model, size_t node)
{
    const struct policy *policy = policy_of(model, node, POLICY_SHARE);
    return policy_states(policy, POLICY_SHARE) ? (double)policy->share_milli : 1000;
}

static double weight_of(const struct model *model, size_t node, enum asset asset)
{
    const struct accounts *accounts = model->accounts;
    double most = 1e-12;
    ASSET_EACH (each)
        most = fmax(most, appetite_of(model, node, each));
    double past = accounts->all[node].past[asset];
    double history = fmax(accounts->all[0].past[asset], (double)accounts->nominal.of[asset] / 100);
    return fmax(share_of(model, node), 1) * fmax(appetite_of(model, node, asset), 1e-12) / most *
           pow(2, past > 0 ? -past / history : 0);
}

/* Gives each min(hunger, level * weight), at the highest level that the supply allows. */
static double pour(struct model *model, enum asset asset, const double *hungers,
                   const double *weights, double supply)
{
    double wanted = 0, low = -200, high = 200; /* the level's logarithm */
    for (size_t i = 0; i < model->count; i++)
        wanted += weights[i] > 0 ? hungers[i] : 0;
    for (int step = 0; wanted > supply && step < 56; step++) {
        double level = exp2((low + high) / 2), total = 0;
        for (size_t i = 0; i < model->count; i++)
            total += fmin(hungers[i], level * weights[i]);
        *(total > supply ? &high : &low) = (low + high) / 2;
    }
    for (size_t i = 0; i < model->count; i++)
        model->figures[i].entitled[asset] += fmin(hungers[i], exp2(high) * weights[i]);
    return fmax(0, supply - wanted);
}

static void divide(struct model *model, size_t node, enum asset asset)
{
    double demands[NODES] = {0}, hungers[NODES] = {0}, weights[NODES] = {0};
    CHILD_EACH (child, model, node) {
        demands[child] = demand_of(model, child, asset);
        weights[child] = (double)model->figures[child].own.of[asset];
        hungers[child] = fmin(demands[child], weights[child]);
    }
    double supply = pour(model, asset, hungers, weights, model->figures[node].entitled[asset]);
    for (int turn = 0; turn < 6 && supply > 0; turn++) {
        memset(weights, 0, sizeof(weights));
        CHILD_EACH (child, model, node) {
            hungers[child] = fmax(0, demands[child] - model->figures[child].entitled[asset]);
            if ((share_of(model, child) > 0) == (turn < 3) && hungers[child] > 0 &&
                policy_of(model, child, POLICY_PRIORITY)->priority == 1 - turn % 3)
                weights[child] = weight_of(model, child, asset);
        }
        supply = pour(model, asset, hungers, weights, supply);
    }
    CHILD_EACH (child, model, node) {
        if (model->accounts->all[child].child_count)
            divide(model, child, asset);
    }
}

/* Rounding moves an entitlement by a few thousandths at most, or a few bytes. What follows from it
 * is judged from the scheduler's own figure. */
static void compare(struct model *model, enum asset asset)
{
    for (size_t i = 0; i < model->count; i++) {
        const struct account *account = &model->accounts->all[i];
        struct figures *figures = &model->figures[i];
        EXPECT(model->world,
               figures->own.of[asset] == account->terms.own.of[asset] &&
                   figures->kept.of[asset] == account->terms.kept.of[asset] &&
                   figures->cap.of[asset] == account->terms.cap.of[asset],
               "the terms of %s are wrong in %s", account_path(account), asset_name(asset));
        EXPECT(model->world,
               fabs(figures->entitled[asset] - (double)account->entitled.of[asset]) < 10,
               "%s is entitled to %.0f %s, not %" PRId64, account_path(account),
               figures->entitled[asset], asset_name(asset), account->entitled.of[asset]);
        figures->entitled[asset] = (double)account->entitled.of[asset];
    }
}

void check_entitlements(void *context, const struct scheduler *scheduler)
{
    struct world *world = context;
    for (uint32_t group = 0; group < scheduler->governance->groups.count; group++) {
        const struct accounts *accounts = &scheduler->boards[group].accounts;
        struct model model = {world, accounts, world->figures[group], accounts->count};
        memset(world->figures[group], 0, sizeof(world->figures[group]));
        for (size_t i = 1; i + 1 < model.count; i++)
            model.parents[i] = accounts->all[i].consumer->parent->index;
        count_demand(&model);
        ASSET_EACH (asset) {
            double capacity = (double)accounts->capacity.of[asset];
            set_terms(&model, 0, asset, accounts->nominal.of[asset],
                      own_as_stated(&model, 0, asset));
            model.figures[0].entitled[asset] = fmin(capacity, demand_of(&model, 0, asset));
            divide(&model, 0, asset);
            compare(&model, asset);
            world->spare[group][asset] =
                asset == ASSET_GPU ? 0 : capacity - model.figures[0].entitled[asset];
        }
    }
}
