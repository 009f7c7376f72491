/* One engine's KV events, in order and each once. Missed batches are fetched from its replay
 * socket. Where that cannot be done, or the engine has restarted, the listener is told to forget.
 */
#pragma once

#include "sense/zeromq.h"
#include "wire/kv_events.h"

struct kv_feed_options {
    const char *name; /* the instance's, for the log */
    const char *address;
    const char *replay_address; /* or NULL */
    void (*apply)(void *context, const struct kv_event *event);
    void (*forget)(void *context);
    void *context;
};

/* The strings are copied. */
struct kv_feed *kv_feed_create(struct zeromq *zeromq, const struct kv_feed_options *options);
void kv_feed_destroy(struct kv_feed *feed);

bool kv_feed_has_addresses(const struct kv_feed *feed, const char *address,
                           const char *replay_address);

/* Call one before each zeromq_wait() and the other after it, several times a second at least. A
 * step does a bounded amount of work, and only a step calls the listener. */
void kv_feed_await(struct kv_feed *feed);
void kv_feed_step(struct kv_feed *feed, int64_t now_ms);

/* Whether it is connected, and knows of no batch that is still to be fetched. */
bool kv_feed_is_current(const struct kv_feed *feed);
