/* Walks the tree from the leaves up. A consumer owns what it states or, of an asset that it does
 * not mention, the sum of what its children own. Such a sum may have two parts: one absolute, and
 * one a percentage. */
#include "govern/contradiction.h"

#include "base/text.h"

struct check {
    const struct schema *schema;
    uint32_t plan;
    uint32_t group;
    struct amount *fault;
    struct error *error;
};

/* Unlike `struct amounts`, it may hold an asset twice: once of each kind. */
struct total {
    ARRAY(struct amount) parts;
};

static struct amount *find_part(const struct total *total, uint32_t asset, bool is_percentage)
{
    ARRAY_EACH (part, &total->parts) {
        if (part->asset == asset && part->is_percentage == is_percentage)
            return part;
    }
    return NULL;
}

/* Says "PATH `subject` FAULT, but `object` OTHER; `fix`". */
static bool refuse(struct check *check, const struct consumer *consumer, const char *subject,
                   const struct amount *fault, const char *object, const struct amount *other,
                   const char *fix)
{
    struct buffer text = {0};
    buffer_printf(&text, "%s %s ", TEXT_SHOWN(slice_of(consumer->path)), subject);
    amount_format(&text, check->schema, fault);
    buffer_printf(&text, ", but %s ", object);
    amount_format(&text, check->schema, other);
    error_fill(check->error, ERROR_INVALID, "%s; %s", buffer_text(&text), fix);
    buffer_free(&text);
    *check->fault = *fault;
    return false;
}

static bool add_to_total(struct check *check, const struct consumer *parent, struct total *total,
                         const struct amount *amount)
{
    struct amount *part = find_part(total, amount->asset, amount->is_percentage);
    if (!part) {
        ARRAY_PUSH(&total->parts, *amount);
        return true;
    }
    struct amount most = *amount;
    most.quantity = amount->is_percentage ? AMOUNT_WHOLE_GROUP : ASSETS_MOST;
    int64_t before = part->quantity;
    *part = *amount;
    part->quantity += before;
    return part->quantity <= most.quantity || refuse(check, parent, "has children that own", part,
                                                     "the most is", &most, "lower their 'own'");
}

/* Replaces the children's sums with what the consumer states. */
static bool apply_own(struct check *check, const struct consumer *consumer, struct total *total)
{
    ARRAY_EACH (own, &consumer_policy(consumer, check->plan, check->group, POLICY_OWN)->own.list) {
        struct amount *same = find_part(total, own->asset, own->is_percentage);
        struct amount *other = find_part(total, own->asset, !own->is_percentage);
        const struct amount *sum = own->quantity == 0 && other && other->quantity ? other : same;
        if (sum && sum->quantity > own->quantity) {
            return refuse(check, consumer, "owns", own, "its children own", sum,
                          "raise its 'own', or leave that out to own their sum");
        }
        if (other)
            other->quantity = 0;
        if (same)
            *same = *own;
        else
            ARRAY_PUSH(&total->parts, *own);
    }
    return true;
}

static bool check_bounds(struct check *check, const struct consumer *consumer,
                         const struct total *total)
{
    ARRAY_EACH (lend,
                &consumer_policy(consumer, check->plan, check->group, POLICY_LEND)->lend.list) {
        const struct amount *same = find_part(total, lend->asset, lend->is_percentage);
        const struct amount *other = find_part(total, lend->asset, !lend->is_percentage);
        struct amount own = same ? *same : (struct amount){lend->asset, lend->is_percentage};
        if (lend->quantity > own.quantity && !(other && other->quantity))
            return refuse(check, consumer, "lends", lend, "owns", &own, "keep 'lend' within 'own'");
    }
    ARRAY_EACH (limit,
                &consumer_policy(consumer, check->plan, check->group, POLICY_LIMIT)->limit.list) {
        ARRAY_EACH (own, &total->parts) {
            bool comparable = own->is_percentage == limit->is_percentage || limit->quantity == 0;
            if (own->asset == limit->asset && comparable && own->quantity > limit->quantity) {
                return refuse(check, consumer, "is limited to", limit, "owns", own,
                              "raise 'limit' or lower 'own'");
            }
        }
    }
    return true;
}

/* Fills the empty `total` with what the consumer owns. */
static bool check_subtree(struct check *check, const struct consumer *consumer, struct total *total)
{
    bool ok = true;
    struct total of_child = {0};
    for (size_t i = 0; ok && i < consumer->children.count; i++) {
        of_child.parts.count = 0;
        ok = check_subtree(check, consumer->children.items[i], &of_child);
        ARRAY_EACH (part, &of_child.parts)
            ok = ok && add_to_total(check, consumer, total, part);
    }
    ARRAY_FREE(&of_child.parts);
    return ok && apply_own(check, consumer, total) && check_bounds(check, consumer, total);
}

bool contradiction_check(const struct consumer_tree *tree, const struct schema *schema,
                         uint32_t plan, uint32_t group, struct amount *fault, struct error *error)
{
    struct check check = {schema, plan, group, fault, error};
    struct total total = {0};
    bool ok = check_subtree(&check, consumer_tree_root(tree), &total);
    ARRAY_FREE(&total.parts);
    return ok;
}
