#include "schedule/standing.h"

#include "base/suggest.h"
#include "base/text.h"

static int64_t within(int64_t amount, int64_t most)
{
    amount = amount < most ? amount : most;
    return amount > 0 ? amount : 0;
}

static struct standing *standing_at(struct standing *all, const struct account *account)
{
    return &all[account - all[0].account];
}

/* It stops short of ASSETS_MOST, which would mean that there is no bound. */
static void add_waiting(struct standing *standing, const struct assets *each, int64_t times)
{
    ASSET_EACH (asset) {
        __int128 sum = standing->waiting.of[asset] + (__int128)each->of[asset] * times;
        standing->waiting.of[asset] = sum < ASSETS_MOST ? (int64_t)sum : ASSETS_MOST - 1;
    }
}

/* The accounts' own `waiting` is from before the last cycle started anything, and leaves out work
 * for which room is held. */
static void count_waiting(const struct scheduler *scheduler, const struct board *board,
                          struct standing *all)
{
    const struct accounts *accounts = &board->accounts;
    ARRAY_EACH (line, &scheduler->lines.all) {
        const struct prospect *prospect = shape_prospect((*line)->key.shape, accounts->group);
        if (prospect)
            add_waiting(standing_at(all, accounts_of(accounts, (*line)->key.consumer)),
                        &prospect->each, (*line)->members);
    }
    LIST_EACH (struct allocation, allocation, &scheduler->holding, hold_link) {
        for (size_t i = 0; allocation->board == board && i < allocation->holds.count; i++)
            add_waiting(standing_at(all, allocation->stake.account),
                        &allocation->holds.items[i]->grant.amount, 1);
    }
    for (size_t i = accounts->count; i-- > 1;)
        add_waiting(standing_at(all, all[i].account->parent), &all[i].waiting, 1);
}

/* What it owns and could lend; or if negative, what it has borrowed. */
static int64_t idle_of(const struct account *account, enum asset asset)
{
    return account->terms.own.of[asset] - account_charge(account, BOOK_PRESENT, asset);
}

/* Precondition: the parent's own loans are known. */
static void attribute_loans(struct standing *all, struct standing *parent, enum asset asset,
                            int64_t owned)
{
    const struct account *account = parent->account;
    int64_t drawn = parent->lent.of[asset] - parent->borrowed.of[asset];
    int64_t unassigned = owned, idle = 0;
    for (size_t i = 0; i < account->child_count; i++) {
        const struct account *child = account->children[i];
        int64_t borrowed = within(-idle_of(child, asset), ASSETS_MOST);
        standing_at(all, child)->borrowed.of[asset] = borrowed;
        drawn += borrowed;
        idle += within(idle_of(child, asset), ASSETS_MOST);
        unassigned -= child->terms.own.of[asset];
    }
    int64_t lent = within(drawn - within(unassigned, ASSETS_MOST), idle);
    parent->unassigned_used.of[asset] = within(drawn - lent, ASSETS_MOST);
    for (size_t i = 0; lent && idle && i < account->child_count; i++) {
        int64_t offered = within(idle_of(account->children[i], asset), ASSETS_MOST);
        int64_t part = (int64_t)((__int128)lent * offered / idle);
        standing_at(all, account->children[i])->lent.of[asset] = part;
        lent -= part; /* so that nothing is lost to rounding */
        idle -= offered;
    }
}

struct standing *standings_of(const struct scheduler *scheduler, uint32_t group)
{
    const struct accounts *accounts = &scheduler->boards[group].accounts;
    struct standing *all = memory_zeroed(accounts->count, sizeof(*all));
    for (size_t i = 0; i < accounts->count; i++)
        all[i] = (struct standing){&accounts->all[i], accounts->all[i].used[BOOK_PRESENT]};
    count_waiting(scheduler, &scheduler->boards[group], all);
    for (size_t i = 0; i < accounts->count; i++) {
        const struct account *account = &accounts->all[i];
        const struct assets *owned = account->parent ? &account->terms.own : &accounts->nominal;
        for (enum asset asset = 0; account->child_count && asset < ASSET_COUNT; asset++)
            attribute_loans(all, &all[i], asset, owned->of[asset]);
    }
    return all;
}

const char *standing_plan(const struct scheduler *scheduler)
{
    uint32_t plan = scheduler->boards[0].accounts.plan;
    return plan < scheduler->governance->plans.count ? scheduler->governance->plans.items[plan].name
                                                     : NULL;
}

static void put_milli(struct buffer *out, int64_t milli)
{
    if (milli % 1000)
        msgpack_put_double(out, (double)milli / 1000);
    else
        msgpack_put_int(out, milli / 1000);
}

void standing_put_assets(struct buffer *out, const struct assets *assets)
{
    struct msgpack_open map = msgpack_begin_map(out);
    ASSET_EACH (asset) {
        struct buffer *field = msgpack_field(map, asset_name(asset));
        if (assets->of[asset] >= ASSETS_MOST)
            msgpack_put_nil(field);
        else
            (asset == ASSET_MEM ? msgpack_put_int : put_milli)(field, assets->of[asset]);
    }
}

void standing_put_terms(struct msgpack_open map, const struct account *account)
{
    standing_put_assets(msgpack_field(map, "own"), &account->terms.own);
    standing_put_assets(msgpack_field(map, "kept"), &account->terms.kept);
    standing_put_assets(msgpack_field(map, "entitled"), &account->entitled);
    standing_put_assets(msgpack_field(map, "cap"), &account->terms.cap);
    if (account->elsewhere)
        standing_put_assets(msgpack_field(map, "elsewhere"), &account->elsewhere->used);
    put_milli(msgpack_field(map, "share"), account->terms.share_milli);
    msgpack_put_int(msgpack_field(map, "priority"), account->terms.priority);
}

struct page {
    const struct accounts *accounts;
    const struct standing *all;
    const char *plan;
    struct buffer *out;
};

static void put_row(const struct page *page, const struct standing *standing)
{
    const struct accounts *accounts = page->accounts;
    struct msgpack_open map = msgpack_begin_map(page->out);
    msgpack_put_text(msgpack_field(map, "consumer"), account_path(standing->account));
    msgpack_put_text(msgpack_field(map, "group"),
                     accounts->governance->groups.items[accounts->group].name);
    msgpack_put_text(msgpack_field(map, "plan"), page->plan);
    msgpack_put_int(msgpack_field(map, "depth"), standing->account->depth);
    standing_put_assets(msgpack_field(map, "capacity"), &accounts->capacity);
    standing_put_terms(map, standing->account);
    standing_put_assets(msgpack_field(map, "used"), &standing->used);
    standing_put_assets(msgpack_field(map, "lent"), &standing->lent);
    standing_put_assets(msgpack_field(map, "borrowed"), &standing->borrowed);
    standing_put_assets(msgpack_field(map, "unassigned_used"), &standing->unassigned_used);
    standing_put_assets(msgpack_field(map, "waiting"), &standing->waiting);
}

/* The length of a path bounds the depth. */
static void put_branch(const struct page *page, const struct consumer *top)
{
    put_row(page, &page->all[top->index]);
    ARRAY_EACH (child, &top->children)
        put_branch(page, *child);
}

static bool fail_to_find(const struct consumer_tree *tree, struct slice path, struct error *error)
{
    struct suggestion suggestion = {.word = path};
    for (size_t i = 0; i < consumer_tree_count(tree); i++)
        suggest_offer(&suggestion, consumer_tree_at(tree, i)->path);
    error_fill(error, ERROR_NOT_FOUND, "there is no consumer '%s'", TEXT_SHOWN(path));
    if (!suggest_append(&suggestion, error))
        error_append(error, "; `tutti consumers` lists them all");
    return false;
}

bool standings_describe(const struct scheduler *scheduler, struct slice path, struct buffer *out,
                        struct error *error)
{
    const struct consumer_tree *tree = scheduler->governance->consumers;
    const struct consumer *top =
        path.size ? consumer_tree_find(tree, path) : consumer_tree_root(tree);
    if (!top)
        return fail_to_find(tree, path, error);
    for (uint32_t group = 0; group < scheduler->governance->groups.count; group++) {
        const struct accounts *accounts = &scheduler->boards[group].accounts;
        if (!assets_present(&accounts->nominal))
            continue;
        struct standing *all = standings_of(scheduler, group);
        struct page page = {accounts, all, standing_plan(scheduler), out};
        put_branch(&page, top);
        const struct standing *removed = &all[accounts->count - 1];
        if (!top->parent && assets_present(&removed->used))
            put_row(&page, removed);
        free(all);
    }
    return true;
}
