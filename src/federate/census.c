#include "federate/census.h"

#include "schedule/steps.h"

void census_encode(const struct scheduler *scheduler, struct buffer *out)
{
    struct msgpack_open rows = msgpack_begin_array(out);
    for (size_t group = 0; group < scheduler->governance->groups.count; group++) {
        const struct accounts *accounts = &scheduler->boards[group].accounts;
        for (size_t i = 0; i < accounts->count; i++) {
            const struct account *leaf = &accounts->all[i];
            if (leaf->child_count || !leaf->consumer || !assets_present(&leaf->used[BOOK_PLANNED]))
                continue;
            msgpack_put_array(msgpack_item(rows), 2 + ASSET_COUNT);
            msgpack_put_text(out, scheduler->governance->groups.items[group].name);
            msgpack_put_text(out, leaf->consumer->path);
            ASSET_EACH (asset)
                msgpack_put_int(out, leaf->used[BOOK_PLANNED].of[asset]);
        }
    }
}

static void enter_row(struct scheduler *scheduler, struct slice row, bool is_ahead)
{
    const struct governance *governance = scheduler->governance;
    struct slice rest = msgpack_items(row), name, path;
    struct assets use;
    uint32_t group;
    bool ok = msgpack_take(&rest, &name) && msgpack_take(&rest, &path) &&
              governance_find_group(governance, msgpack_bytes(name), &group, &(struct error){0});
    ASSET_EACH (asset)
        ok = ok && msgpack_take_int(&rest, ASSETS_MOST, &use.of[asset]);
    const struct consumer *leaf =
        ok ? consumer_tree_find(governance->consumers, msgpack_bytes(path)) : NULL;
    if (leaf && !leaf->children.count)
        accounts_add_elsewhere(&scheduler->boards[group].accounts, leaf, &use, is_ahead);
}

bool census_enter(struct scheduler *scheduler, const struct census_return *returns, size_t count,
                  int64_t now_ms)
{
    size_t groups = scheduler->governance->groups.count;
    bool *had_any = memory_zeroed(groups, sizeof(*had_any));
    scheduler_advance(scheduler, now_ms);
    for (size_t group = 0; group < groups; group++)
        had_any[group] = accounts_forget_elsewhere(&scheduler->boards[group].accounts);
    for (size_t i = 0; i < count; i++) {
        for (struct slice rows = msgpack_items(returns[i].use), row; msgpack_take(&rows, &row);)
            enter_row(scheduler, row, returns[i].is_ahead);
    }
    bool has_any = false;
    for (size_t group = 0; group < groups; group++) {
        struct accounts *accounts = &scheduler->boards[group].accounts;
        if (!had_any[group] && !accounts->all->elsewhere)
            continue;
        struct assets nominal = accounts->nominal;
        accounts_resolve(accounts, accounts->plan, &nominal);
        has_any = true;
    }
    free(had_any);
    return has_any;
}
