/* The batches in which vLLM reports changes to its KV cache (vllm/distributed/kv_events.py).
 *
 * A batch is MessagePack: [time, events, ...], or a map with "events". An event is an array led by
 * its tag, whose last fields may be absent, or a map with the tag under "type". Unknown tags and
 * fields are passed over. Slices point into the payload. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/slice.h"

enum kv_event_type {
    KV_EVENT_STORED,
    KV_EVENT_REMOVED,
    KV_EVENT_CLEARED,
    KV_EVENT_UNKNOWN,
};

struct kv_event {
    enum kv_event_type type;
    struct slice hashes; /* a cursor for kv_event_take_hash() */
    size_t hash_count;
    struct slice medium; /* "GPU", "CPU" and so on; empty if it is not stated */
    int64_t group;       /* the group of layers whose cache it is; 0 if it is not stated */

    /* The rest are a store's. */
    bool has_parent;
    uint64_t parent;
    struct slice tokens; /* a cursor for kv_event_take_token() */
    size_t token_count;  /* more than the blocks hold, if the engine skipped some */
    uint32_t block_size;
    bool has_adapter;
    struct slice adapter;    /* its name, which early versions do not give */
    struct slice extra_keys; /* a MessagePack cursor: nil or an array for each block; or empty */
    struct slice group_kind; /* such as "full_attention"; empty if it is not stated */
};

/* Checks every event, so that a batch is used whole or not at all, and gives a cursor over them. */
bool kv_events_open(struct slice payload, struct slice *events, struct error *error);
bool kv_events_next(struct slice *events, struct kv_event *event);

/* Each is false at the end. A hash that is a byte string counts as its last 8 bytes. */
bool kv_event_take_hash(struct slice *hashes, uint64_t *hash);
bool kv_event_take_token(struct slice *tokens, uint32_t *token);
