#include "wire/kv_events.h"

#include "base/bytes.h"
#include "base/memory.h"
#include "wire/msgpack.h"

/* In the order of a store that is an array. */
enum field {
    FIELD_TYPE,
    FIELD_HASHES,
    FIELD_PARENT,
    FIELD_TOKENS,
    FIELD_BLOCK_SIZE,
    FIELD_ADAPTER_ID,
    FIELD_MEDIUM,
    FIELD_ADAPTER,
    FIELD_EXTRA_KEYS,
    FIELD_GROUP,
    FIELD_GROUP_KIND,
    FIELD_COUNT,
};

enum {
    HASH_BYTES = 8,
};

static const char *const field_names[FIELD_COUNT] = {
    [FIELD_TYPE] = "type",
    [FIELD_HASHES] = "block_hashes",
    [FIELD_PARENT] = "parent_block_hash",
    [FIELD_TOKENS] = "token_ids",
    [FIELD_BLOCK_SIZE] = "block_size",
    [FIELD_ADAPTER_ID] = "lora_id",
    [FIELD_MEDIUM] = "medium",
    [FIELD_ADAPTER] = "lora_name",
    [FIELD_EXTRA_KEYS] = "extra_keys",
    [FIELD_GROUP] = "group_idx",
    [FIELD_GROUP_KIND] = "kv_cache_spec_kind",
};

static const enum field removal_order[] = {FIELD_TYPE, FIELD_HASHES, FIELD_MEDIUM, FIELD_GROUP};

static const char *const tags[KV_EVENT_UNKNOWN] = {
    [KV_EVENT_STORED] = "BlockStored",
    [KV_EVENT_REMOVED] = "BlockRemoved",
    [KV_EVENT_CLEARED] = "AllBlocksCleared",
};

/* The place of a MessagePack string among the names, or `count`. */
static size_t find_name(struct slice value, const char *const *names, size_t count)
{
    struct slice name = msgpack_bytes(value);
    size_t place = 0;
    while (place < count && !slice_is(name, names[place]))
        place++;
    return place;
}

static enum kv_event_type type_of(struct slice tag)
{
    return (enum kv_event_type)find_name(tag, tags, KV_EVENT_UNKNOWN);
}

static void split_map(struct slice items, struct slice fields[FIELD_COUNT])
{
    for (struct slice name, value; msgpack_take(&items, &name) && msgpack_take(&items, &value);) {
        size_t field = find_name(name, field_names, FIELD_COUNT);
        if (field < FIELD_COUNT)
            fields[field] = value;
    }
}

static void split_array(struct slice items, struct slice fields[FIELD_COUNT])
{
    bool is_removal = type_of(items) == KV_EVENT_REMOVED;
    size_t count = is_removal ? COUNT_OF(removal_order) : FIELD_COUNT;
    struct slice value;
    for (size_t i = 0; i < count && msgpack_take(&items, &value); i++)
        fields[is_removal ? removal_order[i] : i] = value;
}

bool kv_event_take_hash(struct slice *hashes, uint64_t *hash)
{
    struct slice start = *hashes;
    struct msgpack_token token;
    if (!msgpack_next(hashes, &token))
        return false;
    if (token.type == MSGPACK_BINARY || token.type == MSGPACK_STRING) {
        size_t width = token.bytes.size < HASH_BYTES ? token.bytes.size : HASH_BYTES;
        *hash = bytes_load(token.bytes.data + token.bytes.size - width, width);
        return width > 0;
    }
    /* The cursor would round an unsigned 64-bit integer. */
    bool is_wide = slice_starts_with(start, "\xcf");
    *hash = is_wide ? bytes_load(start.data + 1, HASH_BYTES) : (uint64_t)token.integer;
    return is_wide || token.type == MSGPACK_INT;
}

bool kv_event_take_token(struct slice *tokens, uint32_t *token)
{
    struct msgpack_token read;
    if (!msgpack_next(tokens, &read) || read.type != MSGPACK_INT)
        return false;
    *token = (uint32_t)read.integer;
    return true;
}

/* Returns the first field that has the wrong type, or FIELD_COUNT. */
static enum field read_store(struct slice fields[FIELD_COUNT], struct kv_event *event)
{
    int64_t block_size = msgpack_int(fields[FIELD_BLOCK_SIZE], -1);
    event->has_parent = !msgpack_is(fields[FIELD_PARENT], MSGPACK_NIL);
    event->tokens = msgpack_items(fields[FIELD_TOKENS]);
    event->token_count = msgpack_count(fields[FIELD_TOKENS]);
    event->block_size = (uint32_t)block_size;
    event->adapter = msgpack_bytes(fields[FIELD_ADAPTER]);
    event->has_adapter = event->adapter.size || !msgpack_is(fields[FIELD_ADAPTER_ID], MSGPACK_NIL);
    event->extra_keys = msgpack_items(fields[FIELD_EXTRA_KEYS]);
    event->group_kind = msgpack_bytes(fields[FIELD_GROUP_KIND]);
    if (event->has_parent && !kv_event_take_hash(&fields[FIELD_PARENT], &event->parent))
        return FIELD_PARENT;
    if (!msgpack_is(fields[FIELD_TOKENS], MSGPACK_ARRAY))
        return FIELD_TOKENS;
    return block_size < 0 || block_size > UINT32_MAX ? FIELD_BLOCK_SIZE : FIELD_COUNT;
}

/* The same. */
static enum field read_event(struct slice value, struct kv_event *event)
{
    struct slice fields[FIELD_COUNT] = {0};
    (msgpack_is(value, MSGPACK_MAP) ? split_map : split_array)(msgpack_items(value), fields);
    *event = (struct kv_event){.type = type_of(fields[FIELD_TYPE])};
    if (!msgpack_is(fields[FIELD_TYPE], MSGPACK_STRING))
        return FIELD_TYPE;
    if (event->type != KV_EVENT_STORED && event->type != KV_EVENT_REMOVED)
        return FIELD_COUNT;
    if (!msgpack_is(fields[FIELD_HASHES], MSGPACK_ARRAY))
        return FIELD_HASHES;
    event->hashes = msgpack_items(fields[FIELD_HASHES]);
    event->hash_count = msgpack_count(fields[FIELD_HASHES]);
    event->medium = msgpack_bytes(fields[FIELD_MEDIUM]);
    event->group = msgpack_int(fields[FIELD_GROUP], 0);
    return event->type == KV_EVENT_STORED ? read_store(fields, event) : FIELD_COUNT;
}

/* The same, looking inside the lists too. */
static enum field check_event(struct slice value)
{
    struct kv_event event;
    enum field wrong = read_event(value, &event);
    if (wrong != FIELD_COUNT)
        return wrong;
    for (uint64_t hash; event.hashes.size;) {
        if (!kv_event_take_hash(&event.hashes, &hash))
            return FIELD_HASHES;
    }
    for (uint32_t token; event.tokens.size;) {
        if (!kv_event_take_token(&event.tokens, &token))
            return FIELD_TOKENS;
    }
    return FIELD_COUNT;
}

bool kv_events_open(struct slice payload, struct slice *events, struct error *error)
{
    struct slice batch, list = {0};
    if (!msgpack_take(&payload, &batch) || payload.size)
        return error_invalid(error, "a batch is not one MessagePack value");
    struct slice items = msgpack_items(batch), time;
    if (msgpack_is(batch, MSGPACK_MAP))
        list = msgpack_get(batch, "events");
    else if (msgpack_take(&items, &time))
        msgpack_take(&items, &list);
    if (!msgpack_is(list, MSGPACK_ARRAY))
        return error_invalid(error, "a batch has no list of events");
    *events = msgpack_items(list);
    for (struct slice rest = *events, value; msgpack_take(&rest, &value);) {
        enum field wrong = check_event(value);
        if (wrong != FIELD_COUNT)
            return error_invalid(error, "an event's %s is missing or of the wrong type",
                                 field_names[wrong]);
    }
    return true;
}

bool kv_events_next(struct slice *events, struct kv_event *event)
{
    struct slice value;
    return msgpack_take(events, &value) && read_event(value, event) == FIELD_COUNT;
}
