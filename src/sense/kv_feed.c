/* CLOSED -> JOINING -> REPLAYING <-> LIVE, and back to CLOSED whenever the connection is lost. The
 * subscriber is then made anew, so nothing from an old connection is read after a new one.
 *
 * The listener has heard an unbroken run of batches that ends just before `next`, or, if `next` is
 * 0, nothing. A replay starts with the last of those, and that batch must come back the same: since
 * it holds a time, this proves both that the engine is the same and that the run goes on unbroken.
 * Otherwise all is forgotten, and the replay starts from the oldest batch that the engine has.
 *
 * The subscriber is not read during a replay, so afterwards it may repeat what the replay gave.
 * vLLM drops replies that are not read fast enough, even the last; a replay that breaks off is
 * asked for again, so long as it had got somewhere. */
#include "sense/kv_feed.h"

#include <xxhash.h>

#include "base/bytes.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/log.h"

enum {
    SEQUENCE_BYTES = 8,
    MESSAGES_PER_STEP = 256,
    REOPEN_MS = 250,
    REPLAY_SILENCE_MS = 2000,
    UNREACHED_MS = 10000, /* before the log says so */
    WARNING_GAP_MS = 60000,
};

#define END_OF_REPLAY UINT64_MAX

enum state {
    CLOSED,
    JOINING,
    REPLAYING,
    LIVE,
};

struct kv_feed {
    struct zeromq *zeromq;
    char *name;
    char *address;
    char *replay_address;
    void (*apply)(void *context, const struct kv_event *event);
    void (*forget)(void *context);
    void *context;

    enum state state;
    int64_t now_ms;
    int64_t due_ms;       /* to reopen, or to give up on a replay */
    int64_t unreached_ms; /* when to say that there is no connection; 0 if not yet set */
    int64_t next_warning_ms;
    uint64_t next;
    uint64_t last_digest; /* of the batch before `next` */

    struct zeromq_socket *subscriber;
    uint64_t next_live; /* a lower number on this connection means a restart */
    struct zeromq_message live;
    bool is_live_waiting; /* `live` came after a gap, and waits for the replay */

    struct zeromq_socket *replayer;
    bool needs_proof;
    bool has_advanced; /* since this replay was asked for */
};

struct kv_feed *kv_feed_create(struct zeromq *zeromq, const struct kv_feed_options *options)
{
    struct kv_feed *feed = MEMORY_NEW(struct kv_feed);
    *feed = (struct kv_feed){
        .zeromq = zeromq,
        .name = text_copy(options->name),
        .address = text_copy(options->address),
        .replay_address = text_copy(options->replay_address),
        .apply = options->apply,
        .forget = options->forget,
        .context = options->context,
    };
    return feed;
}

static void close_replayer(struct kv_feed *feed)
{
    zeromq_close(feed->replayer);
    feed->replayer = NULL;
}

static void disconnect(struct kv_feed *feed)
{
    close_replayer(feed);
    zeromq_close(feed->subscriber);
    feed->subscriber = NULL;
    feed->next_live = 0;
    feed->is_live_waiting = false;
    feed->state = CLOSED;
    feed->due_ms = feed->now_ms + REOPEN_MS;
}

void kv_feed_destroy(struct kv_feed *feed)
{
    if (!feed)
        return;
    disconnect(feed);
    zeromq_message_free(&feed->live);
    free(feed->name);
    free(feed->address);
    free(feed->replay_address);
    free(feed);
}

bool kv_feed_has_addresses(const struct kv_feed *feed, const char *address,
                           const char *replay_address)
{
    return slice_equal(slice_of(feed->address), slice_of(address)) &&
           slice_equal(slice_of(feed->replay_address), slice_of(replay_address));
}

bool kv_feed_is_current(const struct kv_feed *feed)
{
    return feed->state == LIVE;
}

static void warn(struct kv_feed *feed, const char *message)
{
    if (feed->now_ms < feed->next_warning_ms)
        return;
    feed->next_warning_ms = feed->now_ms + WARNING_GAP_MS;
    log_warning("KV events of %s: %s", feed->name, message);
}

static void forget(struct kv_feed *feed)
{
    feed->next = 0;
    feed->forget(feed->context);
}

static bool read_sequence(const struct zeromq_message *message, uint64_t *sequence)
{
    if (message->label.size != SEQUENCE_BYTES)
        return false;
    *sequence = bytes_load(message->label.data, SEQUENCE_BYTES);
    return true;
}

static uint64_t digest(const struct zeromq_message *message)
{
    return XXH3_64bits(message->payload.data, message->payload.size);
}

static void deliver(struct kv_feed *feed, uint64_t sequence, const struct zeromq_message *message)
{
    struct slice events;
    struct error error;
    if (kv_events_open(buffer_slice(&message->payload), &events, &error)) {
        for (struct kv_event event; kv_events_next(&events, &event);)
            feed->apply(feed->context, &event);
    } else {
        error_append(&error, "; forgetting what it has cached");
        warn(feed, error.message);
        forget(feed);
    }
    feed->next = sequence + 1;
    feed->last_digest = digest(message);
}

/* For a live batch, once nothing more can be done about a gap before it. */
static void deliver_live(struct kv_feed *feed)
{
    uint64_t sequence = feed->next_live - 1;
    if (feed->next && sequence > feed->next) {
        warn(feed, "some were missed; forgetting what it has cached (set kv_events.replay)");
        forget(feed);
    }
    if (sequence >= feed->next)
        deliver(feed, sequence, &feed->live);
}

static void go_live(struct kv_feed *feed)
{
    close_replayer(feed);
    feed->state = LIVE;
    if (feed->is_live_waiting)
        deliver_live(feed);
    feed->is_live_waiting = false;
}

static void give_up_replay(struct kv_feed *feed, const char *why)
{
    warn(feed, why);
    forget(feed);
    go_live(feed);
}

static void start_replay(struct kv_feed *feed)
{
    close_replayer(feed);
    feed->state = REPLAYING;
    feed->due_ms = feed->now_ms + REPLAY_SILENCE_MS;
    feed->needs_proof = feed->next > 0;
    feed->has_advanced = false;
    char first[SEQUENCE_BYTES];
    bytes_store(first, sizeof(first), feed->next - feed->needs_proof);
    struct error error;
    feed->replayer = zeromq_ask(feed->zeromq, feed->replay_address,
                                (struct slice){first, sizeof(first)}, &error);
    if (!feed->replayer)
        give_up_replay(feed, error.message);
}

static void resume_replay(struct kv_feed *feed)
{
    if (feed->has_advanced)
        start_replay(feed);
    else
        give_up_replay(
            feed, "the replay failed, so what it had cached is unknown; check kv_events.replay");
}

static void take_replayed(struct kv_feed *feed, const struct zeromq_message *message)
{
    uint64_t sequence;
    bool is_numbered = read_sequence(message, &sequence);
    feed->due_ms = feed->now_ms + REPLAY_SILENCE_MS;
    if (is_numbered && feed->needs_proof) {
        feed->needs_proof = false;
        if (sequence != feed->next - 1 || digest(message) != feed->last_digest) {
            log_info("KV events of %s: it has restarted, or no longer has all that were missed; "
                     "starting afresh",
                     feed->name);
            forget(feed);
            start_replay(feed);
        }
    } else if (is_numbered && sequence == END_OF_REPLAY) {
        go_live(feed);
    } else if (is_numbered && (sequence == feed->next || !feed->next)) {
        deliver(feed, sequence, message);
        feed->has_advanced = true;
    } else {
        resume_replay(feed);
    }
}

static void take_live(struct kv_feed *feed)
{
    uint64_t sequence;
    if (!read_sequence(&feed->live, &sequence)) {
        warn(feed, "a message has no sequence number; check that kv_events.address is vLLM's");
        return;
    }
    if (sequence < feed->next_live) {
        log_info("KV events of %s: it has restarted; starting afresh", feed->name);
        forget(feed);
    }
    feed->next_live = sequence + 1;
    feed->is_live_waiting = sequence > feed->next && feed->replay_address;
    if (feed->is_live_waiting)
        start_replay(feed);
    else
        deliver_live(feed);
}

static void take_news(struct kv_feed *feed, enum zeromq_news news)
{
    if (news == ZEROMQ_LOST) {
        disconnect(feed);
    } else if (news == ZEROMQ_JOINED) {
        feed->unreached_ms = 0;
        if (feed->replay_address) {
            start_replay(feed);
        } else {
            forget(feed);
            go_live(feed);
        }
    }
}

static void keep_connecting(struct kv_feed *feed)
{
    if (!feed->unreached_ms)
        feed->unreached_ms = feed->now_ms + UNREACHED_MS;
    if (feed->now_ms >= feed->unreached_ms) {
        feed->unreached_ms = INT64_MAX;
        log_warning("KV events of %s: nothing publishes at %s; check kv_events.address, and that "
                    "vLLM's endpoint is of the form tcp://*:PORT",
                    feed->name, feed->address);
    }
    if (feed->state != CLOSED || feed->now_ms < feed->due_ms)
        return;
    struct error error;
    feed->subscriber = zeromq_subscribe(feed->zeromq, feed->address, &error);
    if (feed->subscriber) {
        feed->state = JOINING;
    } else {
        warn(feed, error.message);
        disconnect(feed);
    }
}

void kv_feed_await(struct kv_feed *feed)
{
    if (feed->state != CLOSED)
        zeromq_await_news(feed->subscriber);
    if (feed->state == REPLAYING || feed->state == LIVE)
        zeromq_await_message(feed->state == LIVE ? feed->subscriber : feed->replayer);
}

void kv_feed_step(struct kv_feed *feed, int64_t now_ms)
{
    feed->now_ms = now_ms;
    if (feed->state != CLOSED)
        take_news(feed, zeromq_take_news(feed->subscriber));
    if (feed->state == CLOSED || feed->state == JOINING)
        keep_connecting(feed);

    struct zeromq_message replayed = {0};
    for (int i = 0; i < MESSAGES_PER_STEP; i++) {
        if (feed->state == LIVE && zeromq_receive(feed->subscriber, &feed->live))
            take_live(feed);
        else if (feed->state == REPLAYING && zeromq_receive(feed->replayer, &replayed))
            take_replayed(feed, &replayed);
        else
            break;
    }
    zeromq_message_free(&replayed);
    if (feed->state == REPLAYING && now_ms >= feed->due_ms)
        resume_replay(feed);
}
