#include "gateway/errand.h"

#include <errno.h>

#include "gateway/failure.h"
#include "gateway/relay.h"

static void end(struct errand *errand, enum errand_state state)
{
    upstream_close(errand->desk, errand->upstream);
    errand->upstream = NULL;
    errand->state = state;
    buffer_free(&errand->request);
}

static bool charge(struct errand *errand)
{
    if (hub_charge(errand->desk->hub, &errand->charged, errand->request.size + errand->reply.size))
        return true;
    end(errand, ERRAND_SHORTAGE);
    return false;
}

/* An instance may answer early and stop reading, so a failure here only ends the sending. */
static void send_request(struct errand *errand)
{
    struct conduit *conduit = &errand->upstream->conduit;
    struct slice rest = slice_skip(buffer_slice(&errand->request), errand->sent);
    bool works = conduit_write(conduit, &rest, 1);
    errand->sent = errand->request.size - rest.size;
    errand->is_sending = works && rest.size;
    errand->reusable = !rest.size;
    conduit->readable |= !works;
}

static void set_out(struct errand *errand, struct upstream *pooled)
{
    errand->sent = 0;
    errand->upstream = pooled ? pooled : upstream_connect(errand->desk, errand->row, errand->turn);
    if (errand->upstream)
        send_request(errand);
    else
        end(errand,
            failure_to_connect(errno) == FAILURE_SHORTAGE ? ERRAND_SHORTAGE : ERRAND_UNREACHED);
}

/* The reply is for us to read, so it must not be compressed. */
static void write_request(struct errand *errand, const struct http_head *head, struct slice body,
                          bool hides_key)
{
    const struct hub_snapshot *snapshot = errand->desk->snapshot;
    struct http_head plain = *head;
    struct buffer fields = {0};
    for (struct http_header header; http_next_header(&plain.fields, &header);) {
        if (!HTTP_NAME_IS(header.name, "accept-encoding"))
            buffer_append_slice(&fields, header.line);
    }
    plain.fields = buffer_slice(&fields);
    relay_request_head(&errand->request, &plain, snapshot->instances[errand->row].config, body.size,
                       hides_key);
    buffer_append_slice(&errand->request, body);
    buffer_free(&fields);
}

void errand_start(struct errand *errand, struct desk *desk, struct list *turn, uint32_t row,
                  const struct http_head *head, struct slice body, bool hides_key)
{
    *errand = (struct errand){.row = row, .desk = desk, .turn = turn};
    write_request(errand, head, body, hides_key);
    if (charge(errand))
        set_out(errand, upstream_reuse(desk, row, turn));
}

static void read_content(struct errand *errand, struct slice input)
{
    enum http_progress progress;
    do {
        struct slice content;
        progress = http_body_next(&errand->body, &input, &content);
        buffer_append_slice(&errand->reply, content);
    } while (progress == HTTP_INCOMPLETE && input.size);

    if (progress == HTTP_FAULT || errand->reply.size > ERRAND_MOST_REPLY_BYTES) {
        end(errand, ERRAND_BROKEN);
    } else if (charge(errand) && progress == HTTP_DONE) {
        if (errand->reusable && !input.size) {
            upstream_pool(errand->desk, errand->upstream);
            errand->upstream = NULL;
        }
        end(errand, ERRAND_ANSWERED);
    }
}

static void read_head(struct errand *errand, struct slice news)
{
    struct buffer *kept = &errand->head;
    buffer_append_slice(kept, news);
    struct slice input = buffer_slice(kept);
    struct http_head head;
    enum http_progress progress = http_parse_final_response(&input, &errand->scanned, &head);
    size_t interim_size = kept->size - input.size;
    if (progress == HTTP_FAULT) {
        end(errand, ERRAND_BROKEN);
    } else if (progress == HTTP_DONE) {
        errand->status = head.status;
        errand->is_sending = false;
        errand->reusable &= head.keep_alive;
        http_body_start(&errand->body, &head);
        read_content(errand, slice_skip(input, head.size));
        kept->size = interim_size + head.size;
    }
    buffer_consume(kept, interim_size);
}

static void note_closing(struct errand *errand, bool is_orderly)
{
    const struct upstream *upstream = errand->upstream;
    const struct hub_instance *instance = &errand->desk->snapshot->instances[errand->row];
    if (errand->status && is_orderly && http_body_may_end(&errand->body)) {
        end(errand, ERRAND_ANSWERED);
    } else if (upstream->reused && !errand->heard && upstream->generation == instance->generation) {
        upstream_close(errand->desk, errand->upstream);
        set_out(errand, NULL);
    } else {
        errand_abandon(errand);
    }
}

bool errand_can_advance(const struct errand *errand)
{
    const struct upstream *upstream = errand->upstream;
    return !upstream || upstream->conduit.readable ||
           (upstream->conduit.writable && errand->is_sending);
}

void errand_advance(struct errand *errand)
{
    if (errand->state != ERRAND_UNDER_WAY)
        return;
    if (errand->is_sending)
        send_request(errand);
    char *room = errand->desk->scratch;
    ssize_t got = conduit_read(&errand->upstream->conduit, room, DESK_SCRATCH_BYTES);
    errand->heard |= got > 0;
    if (got < 0)
        note_closing(errand, got == CONDUIT_ENDED);
    else if (got > 0 && errand->status)
        read_content(errand, (struct slice){room, (size_t)got});
    else if (got > 0)
        read_head(errand, (struct slice){room, (size_t)got});
}

bool errand_is_connecting(const struct errand *errand)
{
    return errand->upstream && !errand->sent;
}

bool errand_abandon(struct errand *errand)
{
    if (errand->state != ERRAND_UNDER_WAY)
        return false;
    end(errand, errand->sent ? ERRAND_BROKEN : ERRAND_UNREACHED);
    return true;
}

void errand_free(struct errand *errand)
{
    if (!errand->desk)
        return;
    errand_abandon(errand);
    buffer_free(&errand->head);
    buffer_free(&errand->reply);
    hub_charge(errand->desk->hub, &errand->charged, 0);
}
