#include "govern/quota.h"

#include <math.h>

/* Sums of decimal fractions are not exact. */
#define SLACK 1e-6

void quota_init(struct quota *quota, const struct accounts *accounts, resource_id resource)
{
    *quota = (struct quota){accounts, resource, 0, memory_zeroed(accounts->count, sizeof(double))};
}

void quota_free(struct quota *quota)
{
    free(quota->used);
}

static double stated(const struct quota *quota, const struct account *account, enum policy_key key,
                     double fallback)
{
    const struct accounts *accounts = quota->accounts;
    if (!account->consumer)
        return fallback;
    const struct policy *policy =
        consumer_policy(account->consumer, accounts->plan, accounts->group, key);
    const struct amounts *amounts = key == POLICY_OWN      ? &policy->own
                                    : key == POLICY_BORROW ? &policy->borrow
                                                           : &policy->limit;
    const struct amount *amount = amounts_find(amounts, AMOUNT_RESOURCE + quota->resource);
    if (!amount)
        return fallback;
    return amount->is_percentage ? quota->stock * (double)amount->quantity / AMOUNT_WHOLE_GROUP
                                 : (double)amount->quantity / 1000;
}

struct sheet {
    double own, inner, used;
};

static struct sheet *add_up(const struct quota *quota)
{
    const struct accounts *accounts = quota->accounts;
    struct sheet *sheets = memory_zeroed(accounts->count, sizeof(*sheets));
    for (size_t i = accounts->count; i-- > 0;) {
        const struct account *account = &accounts->all[i];
        struct sheet *sheet = &sheets[i];
        sheet->own = stated(quota, account, POLICY_OWN, sheet->own);
        sheet->inner += quota->used[i];
        sheet->used += quota->used[i];
        if (!account->parent)
            continue;
        struct sheet *parent = &sheets[account->parent - accounts->all];
        parent->own += sheet->own;
        parent->inner += fmax(sheet->inner, sheet->own);
        parent->used += sheet->used;
    }
    return sheets;
}

bool quota_admits(const struct quota *quota, const struct account *leaf, double more,
                  const char *name, struct buffer *why)
{
    struct sheet *sheets = add_up(quota);
    bool admits = true;
    for (const struct account *account = leaf; admits && account && more > SLACK;
         account = account->parent) {
        const struct sheet *sheet = &sheets[account - quota->accounts->all];
        double cap = fmin(stated(quota, account, POLICY_LIMIT, INFINITY),
                          sheet->own + stated(quota, account, POLICY_BORROW, INFINITY));
        double kept = sheet->inner - sheet->used;
        if (sheet->inner + more > cap + SLACK) {
            admits = false;
            if (why)
                buffer_printf(why, "%s is capped at %g %s", account_path(account), cap, name);
        } else if (!account->parent && kept > SLACK && sheet->inner + more > quota->stock + SLACK) {
            admits = false;
            if (why)
                buffer_printf(why, "other consumers own %g %s that is idle", kept, name);
        }
        more = sheet->inner + more - fmax(sheet->inner, sheet->own);
    }
    free(sheets);
    return admits;
}
