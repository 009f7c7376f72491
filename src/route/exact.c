/* Every block is in `by_hash`, which owns it. One that is no orphan is in `by_key` too, unless a
 * later block has the same key, as when an early vLLM does not report a salt.
 *
 * A key is the chain XOR the adapter's mask. A request is thus hashed once for all adapters, and a
 * child, whose adapter is its parent's, recovers the chain from the key. */
#include "route/exact.h"

#include "base/map.h"
#include "base/memory.h"
#include "route/prompt.h"
#include "wire/msgpack.h"

enum {
    ORPHANS_ONE_IN = 10, /* a greater share of the blocks raises doubt */
};

struct block {
    uint64_t hash;
    uint64_t key;
    uint32_t copies; /* vLLM keeps a block that it computed twice, and reports each removal */
    bool is_orphan;
};

struct exact {
    struct map by_hash;
    struct map by_key;
    size_t max_blocks;
    size_t orphan_count;
    uint32_t block_size; /* 0 until a group is followed */
    int64_t group;
    bool has_other_groups;
};

static const char *const whole_prompt_kinds[] = {"", "full_attention", "mla_attention",
                                                 "sink_full_attention"};

static struct slice bytes_of(const uint64_t *number)
{
    return (struct slice){(const char *)number, sizeof(*number)};
}

static uint64_t mask_of(bool has_adapter, struct slice name)
{
    return has_adapter ? route_hash(1, name.size ? name : SLICE("")) : 0;
}

struct exact *exact_create(size_t max_blocks)
{
    struct exact *exact = MEMORY_NEW(struct exact);
    exact->max_blocks = max_blocks;
    return exact;
}

static void drop_blocks(struct exact *exact)
{
    MAP_EACH (entry, &exact->by_hash)
        free(entry->value);
    map_free(&exact->by_hash);
    map_free(&exact->by_key);
    exact->orphan_count = 0;
}

void exact_reset(struct exact *exact)
{
    drop_blocks(exact);
    *exact = (struct exact){.max_blocks = exact->max_blocks};
}

void exact_destroy(struct exact *exact)
{
    if (exact)
        drop_blocks(exact);
    free(exact);
}

/* Whether a store belongs to the group that is followed, which the first that can be decides.
 * Smaller blocks in that group are vLLM's entries for parts of a block. */
static bool follow(struct exact *exact, const struct kv_event *event)
{
    bool is_whole = false;
    for (size_t i = 0; i < COUNT_OF(whole_prompt_kinds); i++)
        is_whole |= slice_is(event->group_kind, whole_prompt_kinds[i]);
    if (!is_whole || !event->block_size || (exact->block_size && event->group != exact->group)) {
        exact->has_other_groups = true;
        return false;
    }
    if (event->block_size > exact->block_size) {
        drop_blocks(exact);
        exact->block_size = event->block_size;
        exact->group = event->group;
    }
    return event->block_size == exact->block_size;
}

/* A request can ask vLLM to report again the blocks that it reused, which makes no new copies. */
static bool is_repeat(const struct exact *exact, const struct kv_event *event)
{
    if (event->has_parent)
        return false;
    struct slice hashes = event->hashes;
    for (uint64_t hash; kv_event_take_hash(&hashes, &hash);) {
        if (!map_get(&exact->by_hash, bytes_of(&hash)))
            return false;
    }
    return true;
}

/* A block's extra keys are, in order: the adapter's name, images and other media, in the first
 * block the salt, and embeddings. Token ids say nothing of media or embeddings, so those put the
 * chain where no prompt leads. */
static uint64_t add_extra_keys(uint64_t chain, struct slice keys, struct slice adapter,
                               bool is_first)
{
    bool is_plain = true;
    struct slice items = msgpack_items(keys), key;
    for (size_t i = 0; msgpack_take(&items, &key); i++) {
        bool is_text = msgpack_is(key, MSGPACK_STRING);
        if (i == 0 && is_text && adapter.size && slice_equal(msgpack_bytes(key), adapter))
            continue;
        chain = is_first && is_plain && is_text ? exact_chain_start(msgpack_bytes(key))
                                                : route_hash(chain, key);
        is_plain = false;
    }
    return chain;
}

/* A new block is an orphan. NULL if there is no room. */
static struct block *find_or_add(struct exact *exact, uint64_t hash)
{
    struct block *block = map_get(&exact->by_hash, bytes_of(&hash));
    if (block || exact->by_hash.count >= exact->max_blocks)
        return block;
    block = MEMORY_NEW(struct block);
    *block = (struct block){.hash = hash, .is_orphan = true};
    map_put(&exact->by_hash, bytes_of(&block->hash), block);
    exact->orphan_count++;
    return block;
}

static void give_key(struct exact *exact, struct block *block, uint64_t key)
{
    block->key = key;
    block->is_orphan = false;
    exact->orphan_count--;
    map_put(&exact->by_key, bytes_of(&block->key), block);
}

static void store(struct exact *exact, struct kv_event event)
{
    const struct block *parent =
        event.has_parent ? map_get(&exact->by_hash, bytes_of(&event.parent)) : NULL;
    bool is_known = (!event.has_parent || (parent && !parent->is_orphan)) &&
                    event.token_count == (uint64_t)event.hash_count * event.block_size;
    bool makes_copies = !is_repeat(exact, &event);
    uint64_t mask = mask_of(event.has_adapter, event.adapter);
    uint64_t chain = parent ? parent->key ^ mask : exact_chain_start(SLICE(""));
    uint64_t hash;
    for (bool is_first = !event.has_parent; kv_event_take_hash(&event.hashes, &hash);
         is_first = false) {
        struct block *block = find_or_add(exact, hash);
        if (!block)
            return;
        block->copies += makes_copies;
        if (!is_known)
            continue;
        struct slice keys;
        if (msgpack_take(&event.extra_keys, &keys))
            chain = add_extra_keys(chain, keys, event.adapter, is_first);
        uint32_t token;
        for (size_t i = 0; i < event.block_size && kv_event_take_token(&event.tokens, &token); i++)
            chain = exact_chain_add(chain, token);
        if (block->is_orphan)
            give_key(exact, block, chain ^ mask);
    }
}

static void remove_blocks(struct exact *exact, struct slice hashes)
{
    for (uint64_t hash; kv_event_take_hash(&hashes, &hash);) {
        struct block *block = map_get(&exact->by_hash, bytes_of(&hash));
        if (!block || --block->copies)
            continue;
        if (map_get(&exact->by_key, bytes_of(&block->key)) == block)
            map_remove(&exact->by_key, bytes_of(&block->key));
        exact->orphan_count -= block->is_orphan;
        free(map_remove(&exact->by_hash, bytes_of(&hash)));
    }
}

void exact_apply(struct exact *exact, const struct kv_event *event)
{
    if (event->medium.size && !slice_is_any_case(event->medium, "GPU"))
        return;
    if (event->type == KV_EVENT_STORED && follow(exact, event))
        store(exact, *event);
    else if (event->type == KV_EVENT_REMOVED && event->group == exact->group)
        remove_blocks(exact, event->hashes);
    else if (event->type == KV_EVENT_CLEARED)
        drop_blocks(exact);
}

const char *exact_doubt(const struct exact *exact)
{
    if (!exact->block_size && exact->has_other_groups)
        return "its model has no layers that attend to the whole prompt";
    if (exact->by_hash.count >= exact->max_blocks)
        return "it has more blocks than can be tracked";
    if (exact->orphan_count * ORPHANS_ONE_IN > exact->by_hash.count)
        return "it builds on blocks whose events were missed";
    return NULL;
}

size_t exact_held_tokens(const struct exact *exact, const struct exact_prompt *prompt,
                         struct slice adapter)
{
    uint64_t mask = mask_of(adapter.size > 0, adapter);
    size_t held = 0;
    while (exact->block_size && exact->block_size <= prompt->hash_count - held) {
        uint64_t key = prompt->hashes[held + exact->block_size - 1] ^ mask;
        if (!map_get(&exact->by_key, bytes_of(&key)))
            break;
        held += exact->block_size;
    }
    return held;
}
