#include "route/party.h"

#include <string.h>

enum {
    DEFAULT_SHARE_MILLI = 1000,
    FIRST_GUESS_TOKENS = 256,
    REPLIES_AVERAGED = 8,
};

void parties_free(struct parties *parties)
{
    MAP_EACH (entry, &parties->by_path) {
        struct party *party = entry->value;
        free(party->path);
        free(party);
    }
    map_free(&parties->by_path);
}

static void take_terms(const struct parties *parties, struct party *party)
{
    const struct consumer *consumer =
        parties->tree ? consumer_tree_find(parties->tree, slice_of(party->path)) : NULL;
    party->priority = party->share_milli = 0;
    if (!consumer)
        return;
    party->priority =
        consumer_policy(consumer, parties->plan, POLICY_ANY, POLICY_PRIORITY)->priority;
    const struct policy *policy =
        consumer_policy(consumer, parties->plan, POLICY_ANY, POLICY_SHARE);
    party->share_milli =
        policy_states(policy, POLICY_SHARE) ? policy->share_milli : DEFAULT_SHARE_MILLI;
}

void parties_adopt(struct parties *parties, const struct consumer_tree *tree, uint32_t plan)
{
    parties->tree = tree;
    parties->plan = plan;
    MAP_EACH (entry, &parties->by_path)
        take_terms(parties, entry->value);
}

struct party *parties_get(struct parties *parties, struct slice path)
{
    struct party *party = map_get(&parties->by_path, path);
    if (party)
        return party;
    party = MEMORY_NEW(struct party);
    party->path = slice_copy(path);
    if (path.size > 1) {
        size_t slash = (size_t)(strrchr(party->path, '/') - party->path);
        party->parent = parties_get(parties, (struct slice){path.data, slash ? slash : 1});
    }
    party->usual_output = FIRST_GUESS_TOKENS;
    list_init(&party->waiters);
    list_init(&party->crowded);
    list_init(&party->link);
    take_terms(parties, party);
    map_put(&parties->by_path, slice_of(party->path), party);
    return party;
}

int party_compare_rank(const struct party *a, const struct party *b)
{
    if (!a->share_milli != !b->share_milli)
        return a->share_milli ? -1 : 1;
    return (a->priority < b->priority) - (a->priority > b->priority);
}

void party_count_in(struct party *party)
{
    for (party->own_count++; party; party = party->parent) {
        if (!party->count++ && party->parent)
            list_append(&party->parent->crowded, &party->link);
    }
}

void party_count_out(struct party *party)
{
    for (party->own_count--; party; party = party->parent) {
        if (!--party->count)
            list_remove(&party->link);
    }
}

/* The first place is free, so that no flood turns away a sibling's only request. */
static double crowding(const struct party *party)
{
    return (double)(party->count - 1) / (party->share_milli ? (double)party->share_milli : 1e-9);
}

/* The ancestor of `party` that is a child of `parent`, or NULL. */
static struct party *side_of(struct party *party, const struct party *parent)
{
    while (party && party->parent != parent)
        party = party->parent;
    return party;
}

struct party *party_most_crowded(struct party *newcomer)
{
    struct party *party = side_of(newcomer, NULL);
    while (!list_is_empty(&party->crowded)) {
        struct party *worst = side_of(newcomer, party);
        LIST_EACH (struct party, child, &party->crowded, link) {
            if (!worst || crowding(child) > crowding(worst))
                worst = child;
        }
        party = worst;
    }
    return party;
}

void party_note_output(struct party *party, uint64_t tokens)
{
    party->usual_output +=
        ((double)tokens - party->usual_output) / (party->has_had_reply ? REPLIES_AVERAGED : 1);
    party->has_had_reply = true;
}
