#include "broker/canvass.h"

#include "base/text.h"
#include "broker/peer.h"
#include "broker/sharing.h"
#include "config/bundle.h"
#include "net/ticker.h"

enum {
    PIECE_BYTES = 1 << 20, /* a file may be larger than a frame */
    PATIENCE_S = 20,       /* one that is frozen is disconnected well before this */
};

struct voter {
    struct canvass *canvass;
    char *name;
    bool is_local;
    struct rpc *rpc;
    struct rpc_stream *stream; /* NULL once it has ended, and then `rpc` may be gone */
    bool is_ready;
    bool has_switched;
};

struct canvass {
    void (*heard)(void *context, const struct error *refusal);
    void *context;
    struct ticker *ticker;
    ARRAY(struct voter) voters; /* complete before any is asked */
    enum {
        CANVASS_PREPARING,
        CANVASS_PREPARED,
        CANVASS_COMMITTING
    } phase;
    bool is_refused;
    struct error refusal;
};

static const struct voter *find_awaited(const struct canvass *canvass)
{
    ARRAY_EACH (voter, &canvass->voters) {
        if (voter->stream && (!voter->is_ready || canvass->phase == CANVASS_COMMITTING))
            return voter;
    }
    return NULL;
}

static void conclude(void *context)
{
    struct canvass *canvass = context;
    const struct voter *late = find_awaited(canvass);
    if (late && canvass->phase == CANVASS_PREPARING && !canvass->is_refused) {
        canvass->is_refused = true;
        error_fill(&canvass->refusal, ERROR_FAILED,
                   "nothing was applied, since the gateway of %s was not ready within %d s; stop "
                   "it, or try again",
                   late->name, PATIENCE_S);
    }
    canvass->phase = CANVASS_PREPARED;
    canvass->heard(canvass->context, canvass->is_refused ? &canvass->refusal : NULL);
}

/* Never at once: the gateways may be leaving because the broker is closing every connection. */
static void review(struct canvass *canvass)
{
    if (canvass->phase != CANVASS_PREPARED && (canvass->is_refused || !find_awaited(canvass)))
        ticker_once(canvass->ticker, 0);
}

static void on_ready(void *context, struct slice item)
{
    (void)item;
    struct voter *voter = context;
    voter->is_ready = true;
    review(voter->canvass);
}

static void on_ended(void *context, struct slice result, const struct error *error)
{
    (void)result;
    struct voter *voter = context;
    struct canvass *canvass = voter->canvass;
    voter->stream = NULL;
    voter->has_switched = !error;
    if (error && canvass->phase == CANVASS_PREPARING && !canvass->is_refused &&
        (voter->is_local || (error->code != ERROR_UNAVAILABLE && error->code != ERROR_DENIED))) {
        canvass->is_refused = true;
        canvass->refusal = *error;
        error_fill_prefix(&canvass->refusal, "nothing was applied, since the gateway of %s refuses",
                          voter->name);
    }
    review(canvass);
}

static void ask(struct voter *voter, const char *path, struct slice rest)
{
    static const struct rpc_stream_handlers handlers = {.item = on_ready, .ended = on_ended};
    struct buffer params = {0};
    for (; rest.size > PIECE_BYTES; rest = slice_skip(rest, PIECE_BYTES)) {
        msgpack_put_binary(msgpack_field(msgpack_begin_map(&params), "text"),
                           (struct slice){rest.data, PIECE_BYTES});
        rpc_call(voter->rpc, "config.text", buffer_slice(&params), NULL, NULL);
        params.size = 0;
    }
    struct msgpack_open map = msgpack_begin_map(&params);
    msgpack_put_binary(msgpack_field(map, "text"), rest);
    msgpack_put_text(msgpack_field(map, "path"), path);
    voter->stream = rpc_call(voter->rpc, "config.prepare", buffer_slice(&params), &handlers, voter);
    buffer_free(&params);
}

static bool ask_all(struct canvass *canvass, const struct proposal *proposal, struct error *error)
{
    const struct revision *revision = &proposal->revision;
    struct slice text = buffer_slice(&revision->text);
    struct buffer bundle = {0};
    bool ok = true;
    ARRAY_EACH (voter, &canvass->voters) {
        if (voter->is_local)
            ask(voter, revision->path, text);
        else if (ok && (ok = bundle.size || bundle_pack(revision->path, text,
                                                        buffer_slice(&proposal->config->files_read),
                                                        CONFIG_GATEWAY, &bundle, error)))
            ask(voter, NULL, buffer_slice(&bundle));
    }
    buffer_free(&bundle);
    return ok;
}

struct canvass *canvass_start(struct broker *broker, const struct proposal *proposal,
                              void (*heard)(void *context, const struct error *refusal),
                              void *context, struct error *error)
{
    struct canvass *canvass = MEMORY_NEW(struct canvass);
    *canvass = (struct canvass){heard, context, ticker_create(broker->loop, conclude, canvass)};
    bool lacks_own = broker->options.own_host != NULL; /* which has no way to catch up */
    LIST_EACH (struct peer, peer, &broker->peers, link) {
        if (!sharing_has_joined(peer))
            continue;
        ARRAY_PUSH(&canvass->voters,
                   (struct voter){canvass, text_copy(peer->name), peer->local, peer->rpc});
        lacks_own &= !peer->local;
    }
    if (lacks_own)
        error_fill(error, ERROR_UNAVAILABLE, "the gateway has not joined yet; try again");
    if (lacks_own || !ask_all(canvass, proposal, error)) {
        canvass_destroy(canvass);
        return NULL;
    }
    ticker_once(canvass->ticker, 1000 * PATIENCE_S);
    review(canvass);
    return canvass;
}

void canvass_commit(struct canvass *canvass)
{
    canvass->phase = CANVASS_COMMITTING;
    ARRAY_EACH (voter, &canvass->voters) {
        if (voter->stream)
            rpc_call(voter->rpc, "config.commit", (struct slice){0}, NULL, NULL);
    }
    ticker_once(canvass->ticker, 1000 * PATIENCE_S);
    review(canvass);
}

void canvass_put_lagging(const struct canvass *canvass, struct msgpack_open names)
{
    ARRAY_EACH (voter, &canvass->voters) {
        if (!voter->has_switched)
            msgpack_put_text(msgpack_item(names), voter->name);
    }
}

void canvass_destroy(struct canvass *canvass)
{
    if (!canvass)
        return;
    ARRAY_EACH (voter, &canvass->voters) {
        if (voter->stream)
            rpc_cancel(voter->stream);
        free(voter->name);
    }
    ARRAY_FREE(&canvass->voters);
    ticker_destroy(canvass->ticker);
    free(canvass);
}
