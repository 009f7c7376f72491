/* Consumers' past use: letting it fade, and keeping it across restarts and changes of policy.
 *
 *     {at_ms, groups: {NAME: {PATH: [GPU, CPU, MEM]}}}      leaves only */
#include "schedule/steps.h"

void scheduler_advance(struct scheduler *scheduler, int64_t now_ms)
{
    int64_t elapsed_ms = now_ms - scheduler->aged_at_ms;
    scheduler->now_ms = scheduler->fleet.now_ms = now_ms;
    if (elapsed_ms >= 0 && elapsed_ms < SCHEDULER_TICK_MS)
        return;
    for (size_t group = 0; scheduler->governance->half_life_ms && scheduler->aged_at_ms &&
                           elapsed_ms > 0 && group < scheduler->governance->groups.count;
         group++)
        accounts_age(&scheduler->boards[group].accounts, elapsed_ms);
    scheduler->aged_at_ms = now_ms;
}

static void encode_accounts(const struct accounts *accounts, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    for (const struct account *account = accounts->all; account < accounts->all + accounts->count;
         account++) {
        if (account->child_count || !account->consumer || account->past[ASSET_CPU] == 0)
            continue;
        struct msgpack_open past = msgpack_begin_array(msgpack_field(map, account_path(account)));
        ASSET_EACH (asset)
            msgpack_put_double(msgpack_item(past), account->past[asset]);
    }
}

void scheduler_encode_history(const struct scheduler *scheduler, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_int(msgpack_field(map, "at_ms"), scheduler->aged_at_ms);
    struct msgpack_open groups = msgpack_begin_map(msgpack_field(map, "groups"));
    for (size_t group = 0; group < scheduler->governance->groups.count; group++)
        encode_accounts(&scheduler->boards[group].accounts,
                        msgpack_field(groups, scheduler->governance->groups.items[group].name));
}

static void restore_accounts(struct accounts *accounts, struct slice map)
{
    struct slice rest = msgpack_items(map);
    for (struct slice path, past; msgpack_take(&rest, &path) && msgpack_take(&rest, &past);) {
        const struct consumer *consumer =
            consumer_tree_find(accounts->governance->consumers, msgpack_bytes(path));
        struct slice numbers = msgpack_items(past), number;
        for (enum asset asset = 0;
             consumer && asset < ASSET_COUNT && msgpack_take(&numbers, &number); asset++) {
            double amount = msgpack_number(number, 0);
            for (struct account *account = accounts_of(accounts, consumer); account && amount > 0;
                 account = account->parent)
                account->past[asset] += amount;
        }
    }
}

/* The time since then is counted at the use that is restored. */
void scheduler_restore_history(struct scheduler *scheduler, struct slice record)
{
    const struct governance *governance = scheduler->governance;
    scheduler->aged_at_ms = msgpack_get_int(record, "at_ms", 0);
    for (size_t group = 0; governance->half_life_ms && group < governance->groups.count; group++)
        restore_accounts(
            &scheduler->boards[group].accounts,
            msgpack_get(msgpack_get(record, "groups"), governance->groups.items[group].name));
}
