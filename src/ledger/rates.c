#include "ledger/rates.h"

#include "base/text.h"
#include "schedule/board.h"

static void tariff_destroy(struct tariff *tariff)
{
    dial_free(&tariff->cost);
    dial_free(&tariff->priced);
    free(tariff->rate.key);
    free(tariff);
}

static void branch_destroy(struct branch *branch)
{
    dial_free(&branch->owned);
    free(branch->rate.key);
    free(branch->group);
    free(branch->path);
    free(branch);
}

void rates_free(struct rates *rates)
{
    MAP_EACH (entry, &rates->tariffs)
        tariff_destroy(entry->value);
    MAP_EACH (entry, &rates->branches)
        branch_destroy(entry->value);
    map_free(&rates->tariffs);
    map_free(&rates->branches);
    ARRAY_FREE(&rates->changed_tariffs);
    ARRAY_FREE(&rates->changed_branches);
    ARRAY_FREE(&rates->bases);
}

struct tariff *rates_tariff(struct rates *rates, struct slice host)
{
    struct tariff *tariff = map_get(&rates->tariffs, host);
    if (tariff)
        return tariff;
    tariff = MEMORY_NEW(struct tariff);
    tariff->rate = (struct rate){text_format(RATES_TARIFF_PREFIX "%.*s", SLICE_ARGS(host)),
                                 .needed_from_ms = INT64_MAX};
    tariff->host = tariff->rate.key + strlen(RATES_TARIFF_PREFIX);
    map_put(&rates->tariffs, slice_of(tariff->host), tariff);
    return tariff;
}

struct branch *rates_branch(struct rates *rates, struct slice group, struct slice path)
{
    char *key = text_format(RATES_BRANCH_PREFIX "%.*s:%.*s", SLICE_ARGS(group), SLICE_ARGS(path));
    struct branch *branch = map_get(&rates->branches, slice_of(key));
    if (branch) {
        free(key);
        return branch;
    }
    branch = MEMORY_NEW(struct branch);
    *branch =
        (struct branch){{key, .needed_from_ms = INT64_MAX}, slice_copy(group), slice_copy(path)};
    map_put(&rates->branches, slice_of(key), branch);
    const char *slash = strrchr(branch->path, '/');
    if (slash && slash != branch->path) {
        branch->parent =
            rates_branch(rates, group, (struct slice){path.data, (size_t)(slash - branch->path)});
        branch->owned.driver = &branch->parent->owned;
    }
    return branch;
}

void rates_use_tariff(struct rates *rates, struct tariff *tariff, int64_t members)
{
    tariff->rate.users += members;
    if (!tariff->rate.is_listed)
        ARRAY_PUSH(&rates->changed_tariffs, tariff);
    tariff->rate.is_listed = true;
}

void rates_use_branch(struct rates *rates, struct branch *branch, int64_t gpu_milli)
{
    for (int64_t more = gpu_milli; branch; branch = branch->parent) {
        branch->rate.users += gpu_milli;
        branch->inflow += more;
        int64_t excess = branch->rate.users > branch->own ? branch->rate.users - branch->own : 0;
        excess = excess < branch->inflow ? excess : branch->inflow;
        more = excess - branch->excess;
        branch->excess = excess;
        if (!branch->rate.is_listed)
            ARRAY_PUSH(&rates->changed_branches, branch);
        branch->rate.is_listed = true;
    }
}

static bool renew_bases(struct rates *rates, const struct scheduler *scheduler)
{
    bool any = false;
    for (size_t group = 0; group < scheduler->governance->groups.count; group++) {
        const struct accounts *accounts = &scheduler->boards[group].accounts;
        struct group_basis now = {accounts->plan, accounts->nominal.of[ASSET_GPU],
                                  scheduler->is_settling};
        if (group == rates->bases.count)
            ARRAY_PUSH(&rates->bases, now);
        struct group_basis *basis = &rates->bases.items[group];
        any |= basis->plan != now.plan || basis->gpu_milli != now.gpu_milli ||
               basis->is_settling != now.is_settling;
        *basis = now;
    }
    return any;
}

static void touch_outdated(struct rates *rates, const struct scheduler *scheduler)
{
    bool is_new_policy = scheduler->governance != rates->governance;
    rates->governance = scheduler->governance;
    if (is_new_policy) {
        MAP_EACH (entry, &rates->tariffs)
            rates_use_tariff(rates, entry->value, 0);
    }
    if (renew_bases(rates, scheduler) || is_new_policy) {
        MAP_EACH (entry, &rates->branches)
            rates_use_branch(rates, entry->value, 0);
    }
}

/* Writes the record, or with NULL deletes it. */
static void store(struct rate *rate, struct buffer *record, struct ledger_sink sink)
{
    if (record || rate->is_stored)
        sink.write(sink.context, rate->key, record ? buffer_slice(record) : (struct slice){0});
    if (record)
        buffer_free(record);
    rate->is_stored = record != NULL;
    rate->is_unsaved = false;
}

static void save_tariff(struct tariff *tariff, struct value price, int64_t now_ms,
                        struct ledger_sink sink)
{
    bool is_known = price.type == VALUE_NUMERIC;
    tariff->rate.is_unsaved |= dial_set(&tariff->cost, now_ms, is_known ? price.number : 0, 0);
    tariff->rate.is_unsaved |= dial_set(&tariff->priced, now_ms, is_known, 0);
    if (!tariff->rate.is_unsaved)
        return;
    struct buffer record = {0};
    struct msgpack_open map = msgpack_begin_map(&record);
    msgpack_put_text(msgpack_field(map, "host"), tariff->host);
    dial_encode(&tariff->cost, msgpack_field(map, "cost"));
    dial_encode(&tariff->priced, msgpack_field(map, "priced"));
    store(&tariff->rate, &record, sink);
}

static struct value price_of(const struct ontology *ontology, resource_id price, const char *name)
{
    struct entity host;
    return ontology_find(ontology, ENTITY_HOST, slice_of(name), &host)
               ? ontology_get(ontology, host, price)
               : value_unknown();
}

static void save_tariffs(struct rates *rates, const struct ontology *ontology, int64_t now_ms,
                         struct ledger_sink sink)
{
    resource_id price = schema_builtin(ontology_schema(ontology), "cost_per_hour");
    ARRAY_EACH (each, &rates->changed_tariffs) {
        struct tariff *tariff = *each;
        tariff->rate.is_listed = false;
        if (tariff->rate.users) {
            save_tariff(tariff, price_of(ontology, price, tariff->host), now_ms, sink);
        } else {
            store(&tariff->rate, NULL, sink);
            map_remove(&rates->tariffs, slice_of(tariff->host));
            tariff_destroy(tariff);
        }
    }
    rates->changed_tariffs.count = 0;
}

static int64_t own_of(const struct scheduler *scheduler, const struct branch *branch)
{
    const struct governance *governance = scheduler->governance;
    const struct consumer *consumer =
        consumer_tree_find(governance->consumers, slice_of(branch->path));
    for (size_t group = 0; consumer && group < governance->groups.count; group++) {
        if (strcmp(governance->groups.items[group].name, branch->group) == 0)
            return accounts_of(&scheduler->boards[group].accounts, consumer)
                ->terms.own.of[ASSET_GPU];
    }
    return 0;
}

/* Until the hosts of restored work have joined, groups seem small and so does what is owned in
 * them; a branch then keeps what it had. Those above a changed branch are among the changed. */
static void read_ownership(struct rates *rates, const struct scheduler *scheduler)
{
    for (size_t i = 0; i < rates->changed_branches.count; i++) {
        struct branch *branch = rates->changed_branches.items[i];
        int64_t own = own_of(scheduler, branch);
        if (own == branch->own || (scheduler->is_settling && own < branch->own))
            continue;
        branch->own = own;
        branch->rate.is_unsaved = true;
        rates_use_branch(rates, branch, 0);
    }
}

static void save_branch(struct branch *branch, int64_t now_ms, struct ledger_sink sink)
{
    double passed_on = branch->inflow ? (double)branch->excess / (double)branch->inflow : 0;
    branch->rate.is_unsaved |=
        dial_set(&branch->owned, now_ms, 1 - passed_on, branch->parent ? passed_on : 0);
    if (!branch->rate.is_unsaved)
        return;
    struct buffer record = {0};
    struct msgpack_open map = msgpack_begin_map(&record);
    msgpack_put_text(msgpack_field(map, "group"), branch->group);
    msgpack_put_text(msgpack_field(map, "consumer"), branch->path);
    msgpack_put_int(msgpack_field(map, "own_milli"), branch->own);
    dial_encode(&branch->owned, msgpack_field(map, "owned"));
    store(&branch->rate, &record, sink);
}

void rates_save(struct rates *rates, const struct scheduler *scheduler, int64_t now_ms,
                struct ledger_sink sink)
{
    touch_outdated(rates, scheduler);
    if (rates->changed_tariffs.count)
        save_tariffs(rates, scheduler->fleet.ontology, now_ms, sink);
    read_ownership(rates, scheduler);
    ARRAY_EACH (each, &rates->changed_branches) {
        struct branch *branch = *each;
        branch->rate.is_listed = false;
        if (branch->rate.users) {
            save_branch(branch, now_ms, sink);
        } else {
            store(&branch->rate, NULL, sink);
            map_remove(&rates->branches, slice_of(branch->rate.key));
            branch_destroy(branch);
        }
    }
    rates->changed_branches.count = 0;
}

void rates_need(struct tariff *tariff, struct branch *branch, int64_t from_ms)
{
    if (from_ms < tariff->rate.needed_from_ms)
        tariff->rate.needed_from_ms = from_ms;
    for (; branch && from_ms < branch->rate.needed_from_ms; branch = branch->parent)
        branch->rate.needed_from_ms = from_ms;
}

void rates_forget(struct rates *rates)
{
    MAP_EACH (entry, &rates->tariffs) {
        struct tariff *tariff = entry->value;
        dial_forget(&tariff->cost, tariff->rate.needed_from_ms);
        dial_forget(&tariff->priced, tariff->rate.needed_from_ms);
        tariff->rate.needed_from_ms = INT64_MAX;
    }
    MAP_EACH (entry, &rates->branches) {
        struct branch *branch = entry->value;
        dial_forget(&branch->owned, branch->rate.needed_from_ms);
        branch->rate.needed_from_ms = INT64_MAX;
    }
}

bool rates_restore_tariff(struct rates *rates, struct slice record)
{
    struct tariff *tariff = rates_tariff(rates, msgpack_get_bytes(record, "host"));
    tariff->rate.is_stored = true;
    return dial_decode(&tariff->cost, msgpack_get(record, "cost")) &&
           dial_decode(&tariff->priced, msgpack_get(record, "priced"));
}

bool rates_restore_branch(struct rates *rates, struct slice record)
{
    struct branch *branch = rates_branch(rates, msgpack_get_bytes(record, "group"),
                                         msgpack_get_bytes(record, "consumer"));
    branch->rate.is_stored = true;
    branch->own = msgpack_get_int(record, "own_milli", -1);
    rates_use_branch(rates, branch, 0);
    return branch->own >= 0 && dial_decode(&branch->owned, msgpack_get(record, "owned"));
}
