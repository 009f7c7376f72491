#include "gateway/succession.h"

#include "base/text.h"
#include "config/bundle.h"
#include "config/change.h"
#include "net/ticker.h"
#include "os/file.h"
#include "os/log.h"
#include "wire/msgpack.h"

enum {
    RETRY_MS = 2000
};

struct succession {
    struct succession_options options;
    struct ticker *ticker;
    enum {
        STEADY,
        LED,         /* by the broker, through `stream`, which is its call */
        FETCHING,    /* through `stream`, which is ours */
        CATCHING_UP, /* the gateway is preparing what was fetched */
        RESTARTING,
    } phase;
    struct rpc_stream *stream;
    struct buffer pieces; /* of the broker's next change, as far as they have come */
    struct buffer text;   /* of the change that is under way */
    int64_t digest;       /* of the bundle in force */
    int64_t leaders_digest;
    struct error complaint; /* the last that was logged */
};

static void drop_change(struct succession *self)
{
    gateway_discard(self->options.gateway);
    buffer_free(&self->text);
    self->stream = NULL;
    self->phase = STEADY;
    ticker_once(self->ticker, 0);
}

/* So that it can start with this while there is no broker. */
static void keep_bundle(struct succession *self)
{
    struct error error;
    char *path = text_format("%s/gateway.config", self->options.origin.state_dir);
    if (!file_publish(path, buffer_slice(&self->text), FILE_SYNC, &error))
        log_warning("without a broker it would start with an old configuration: %s", error.message);
    free(path);
}

static bool commit(struct succession *self, struct error *error)
{
    if (!gateway_commit(self->options.gateway, error))
        return false;
    int64_t digest = self->options.origin.badge ? bundle_digest(buffer_slice(&self->text)) : 0;
    if (digest != self->digest) {
        keep_bundle(self);
        log_info("the gateway has taken a new configuration");
    }
    self->digest = digest;
    self->complaint = (struct error){0};
    self->options.switched(self->options.context);
    return true;
}

/* The source of a gateway in the broker's process has made the check for a restart already. */
static bool prepare(struct succession *self, const char *path, struct error *error)
{
    const struct succession_options *options = &self->options;
    struct config *config =
        options->source.read(options->source.context, path, buffer_slice(&self->text), error);
    if (!config)
        return false;
    if (!options->origin.badge || config_check_change(options->first, config, error))
        return gateway_prepare(options->gateway, config, error);
    config_destroy(config);
    /* The broker allows no such change to what it runs on, so this gateway has fallen behind. */
    self->phase = RESTARTING;
    options->origin.restart(options->origin.context);
    return false;
}

static void complain(struct succession *self, const struct error *error)
{
    if (strcmp(error->message, self->complaint.message) != 0)
        log_error("the gateway goes on with an old configuration, and keeps trying the new one: %s",
                  error->message);
    self->complaint = *error;
    drop_change(self);
    ticker_once(self->ticker, RETRY_MS);
}

static void on_piece(void *context, struct slice item)
{
    struct succession *self = context;
    buffer_append_slice(&self->text, msgpack_bytes(item));
    rpc_grant(self->stream, item.size);
}

static void on_fetched(void *context, struct slice result, const struct error *error)
{
    (void)result;
    struct succession *self = context;
    struct error cause;
    self->stream = NULL;
    self->phase = CATCHING_UP;
    if (error || (!prepare(self, NULL, &cause) && self->phase != RESTARTING))
        complain(self, error ? error : &cause);
    if (self->phase == RESTARTING)
        keep_bundle(self);
}

static void catch_up(void *context)
{
    static const struct rpc_stream_handlers handlers = {.item = on_piece, .ended = on_fetched};
    struct succession *self = context;
    struct rpc *rpc = self->options.rpc_of(self->options.context);
    if (!rpc || self->phase != STEADY || self->digest == self->leaders_digest)
        return;
    self->phase = FETCHING;
    self->stream = rpc_call(rpc, "config.fetch", (struct slice){0}, &handlers, self);
}

static void on_given_up(void *context, struct slice result, const struct error *error)
{
    (void)result, (void)error;
    drop_change(context);
}

/* The broker's change is newer than any that was being caught up with. */
static void be_led(struct succession *self, struct rpc_stream *stream, struct slice params)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_given_up};
    struct error error = {ERROR_FAILED, "it is in the middle of another change"};
    buffer_append_slice(&self->pieces, msgpack_get_bytes(params, "text"));
    if (self->phase == FETCHING)
        rpc_cancel(self->stream);
    if (self->phase != RESTARTING && self->phase != LED) {
        drop_change(self);
        self->text = self->pieces;
        self->pieces = (struct buffer){0};
        char *path = msgpack_copy_text(msgpack_get(params, "path"));
        bool ok = prepare(self, path, &error);
        free(path);
        if (ok) {
            self->phase = LED;
            rpc_listen(self->stream = stream, &handlers, self);
            return;
        }
        buffer_free(&self->text);
    }
    buffer_free(&self->pieces);
    /* The broker goes on without a gateway that is unavailable. */
    if (error.code != ERROR_INVALID)
        error.code = ERROR_FAILED;
    if (self->phase == RESTARTING)
        error_fill(&error, ERROR_UNAVAILABLE, "it is about to start again");
    rpc_fail(stream, &error);
}

static void obey_commit(struct succession *self)
{
    struct error error;
    if (self->phase != LED)
        return;
    if (commit(self, &error)) {
        self->leaders_digest = self->digest;
        rpc_reply(self->stream, (struct slice){0});
    } else {
        rpc_fail(self->stream, &error);
    }
    drop_change(self);
}

bool succession_serve(struct succession *self, struct rpc_stream *stream, struct slice method,
                      struct slice params)
{
    if (slice_is(method, "config.prepare")) {
        be_led(self, stream, params);
        return true;
    }
    if (slice_is(method, "config.text"))
        buffer_append_slice(&self->pieces, msgpack_get_bytes(params, "text"));
    else if (slice_is(method, "config.commit"))
        obey_commit(self);
    else
        return false;
    rpc_reply(stream, (struct slice){0});
    return true;
}

void succession_note_prepared(struct succession *self)
{
    struct error error;
    if (self->phase == LED)
        rpc_send(self->stream, SLICE("\xc0")); /* nil */
    else if (commit(self, &error))
        drop_change(self);
    else
        complain(self, &error);
}

void succession_note_connected(struct succession *self)
{
    buffer_free(&self->pieces);
}

void succession_note_digest(struct succession *self, int64_t digest)
{
    self->leaders_digest = digest;
    if (self->phase == CATCHING_UP && digest != bundle_digest(buffer_slice(&self->text)))
        drop_change(self);
    ticker_once(self->ticker, 0);
}

struct succession *succession_create(uv_loop_t *loop, const struct succession_options *options)
{
    struct succession *self = MEMORY_NEW(struct succession);
    *self = (struct succession){*options, ticker_create(loop, catch_up, self),
                                .digest = options->origin.config_digest,
                                .leaders_digest = options->origin.config_digest};
    return self;
}

void succession_destroy(struct succession *self)
{
    ticker_destroy(self->ticker);
    buffer_free(&self->pieces);
    buffer_free(&self->text);
    free(self);
}
