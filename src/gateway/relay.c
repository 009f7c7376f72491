#include "gateway/relay.h"

#include "route/path.h"

enum {
    MOST_HELD_BYTES = 64 << 10
}; /* a longer event is not the one to hide */

static void append_number(struct buffer *out, uint64_t number, unsigned base)
{
    char digits[20];
    char *first = digits + sizeof(digits);
    do
        *--first = "0123456789abcdef"[number % base];
    while (number /= base);
    buffer_append(out, first, (size_t)(digits + sizeof(digits) - first));
}

static void append_length(struct buffer *out, uint64_t length)
{
    buffer_append_text(out, "content-length: ");
    append_number(out, length, 10);
    buffer_append_text(out, "\r\n");
}

/* Framing is always stated afresh, from what the parser found. */
static bool crosses(const struct http_head *head, struct slice name)
{
    return !HTTP_NAME_IS(name, "content-length") && !http_is_hop_by_hop(head, name);
}

/* A peer holds its own instances to the resReq. */
static bool is_for_gateway(struct slice name, bool hides_key, bool is_peer)
{
    if (HTTP_NAME_IS(name, "host") || HTTP_NAME_IS(name, "expect") ||
        (!is_peer && HTTP_NAME_IS(name, "x-tutti-resreq")))
        return true;
    /* Some clients send their key under several names at once. */
    return hides_key && (HTTP_NAME_IS(name, "authorization") || HTTP_NAME_IS(name, "x-api-key") ||
                         HTTP_NAME_IS(name, "api-key"));
}

void relay_request_head(struct buffer *out, const struct http_head *head,
                        const struct config_instance *instance, size_t body_size, bool hides_key)
{
    const struct url *url = &instance->url;
    buffer_append_text(out, "POST ");
    buffer_append_text(out, url->path);
    buffer_append_slice(out, route_path_proper(head->path));
    buffer_append_slice(out, head->query);
    buffer_append_text(out, " HTTP/1.1\r\nhost: ");
    buffer_append_text(out, url->authority);
    buffer_append_text(out, "\r\n");
    struct http_header header;
    for (struct slice fields = head->fields; http_next_header(&fields, &header);) {
        if (!is_for_gateway(header.name, hides_key || instance->api_key || instance->is_peer,
                            instance->is_peer) &&
            crosses(head, header.name))
            buffer_append_slice(out, header.line);
    }
    if (instance->api_key)
        buffer_printf(out, "authorization: Bearer %s\r\n", instance->api_key);
    append_length(out, body_size);
    buffer_append_text(out, "\r\n");
}

void relay_free(struct relay *relay)
{
    buffer_free(&relay->held);
}

static bool is_plain_stream(const struct http_head *head)
{
    return slice_starts_with(http_find_header(head, "content-type"), "text/event-stream") &&
           !http_find_header(head, "content-encoding").size;
}

/* A reply that ends by closing is wrapped in chunks, so that it need not close the client's
 * connection. HTTP/1.0 has no chunks, so there it is the other way round. */
static void start_framing(struct relay *relay, struct buffer *out, const struct http_head *head,
                          bool hides_usage, struct outlet *outlet)
{
    *relay = (struct relay){0};
    http_body_start(&relay->body, head);
    if (head->framing == HTTP_NO_BODY)
        return;
    relay->hides_usage = hides_usage && is_plain_stream(head);
    if (head->framing == HTTP_LENGTH && !relay->hides_usage) {
        append_length(out, head->length);
    } else if (outlet->is_old) {
        relay->unwraps = head->framing == HTTP_CHUNKED || relay->hides_usage;
        outlet->keep_alive = false;
        outlet->ends_by_closing = true;
    } else {
        relay->unwraps = relay->hides_usage;
        relay->wraps = head->framing != HTTP_CHUNKED || relay->hides_usage;
        buffer_append_text(out, "transfer-encoding: chunked\r\n");
    }
}

void relay_start(struct relay *relay, struct buffer *out, const struct http_head *head,
                 const char *instance, struct slice headers, bool hides_usage,
                 struct outlet *outlet)
{
    outlet->status = head->status;
    buffer_append_text(out, "HTTP/1.1 ");
    append_number(out, (uint64_t)head->status, 10);
    buffer_append_text(out, " ");
    buffer_append_slice(out, head->reason);
    buffer_append_text(out, "\r\n");
    struct http_header header;
    for (struct slice fields = head->fields; http_next_header(&fields, &header);) {
        if (!HTTP_NAME_IS(header.name, "x-tutti-instance") &&
            !HTTP_NAME_IS(header.name, "x-tutti-prefill-instance") && crosses(head, header.name))
            buffer_append_slice(out, header.line);
    }
    buffer_append_text(out, "x-tutti-instance: ");
    buffer_append_text(out, instance);
    buffer_append_text(out, "\r\n");
    buffer_append_slice(out, headers);
    start_framing(relay, out, head, hides_usage, outlet);
    outlet_end_head(outlet, out);
}

static void append_content(const struct relay *relay, struct buffer *out, struct slice content)
{
    bool wraps = relay->wraps && content.size;
    if (wraps) {
        append_number(out, content.size, 16);
        buffer_append_text(out, "\r\n");
    }
    buffer_append_slice(out, content);
    if (wraps)
        buffer_append_text(out, "\r\n");
}

/* A client can do nothing with part of an event, so holding it back delays nothing. */
static void append_events(struct relay *relay, struct buffer *out, struct slice content)
{
    struct buffer *held = &relay->held;
    buffer_append_slice(held, content);
    struct slice rest = buffer_slice(held);
    for (size_t size; (size = usage_event_size(rest)); rest = slice_skip(rest, size)) {
        if (!usage_is_extra_event((struct slice){rest.data, size}))
            append_content(relay, out, (struct slice){rest.data, size});
    }
    if (rest.size > MOST_HELD_BYTES) {
        append_content(relay, out, rest);
        rest.size = 0;
    }
    buffer_consume(held, held->size - rest.size);
}

enum http_progress relay_body(struct relay *relay, struct slice *input, struct buffer *out,
                              struct usage *usage, struct slice pieces[RELAY_PIECES])
{
    struct slice good = {input->data, 0};
    enum http_progress progress;
    do {
        struct slice content;
        progress = http_body_next(&relay->body, input, &content);
        usage_read(usage, content);
        if (relay->hides_usage)
            append_events(relay, out, content);
        else if (relay->unwraps)
            append_content(relay, out, content);
        else if (progress != HTTP_FAULT)
            good.size = (size_t)(input->data - good.data);
        else if (content.size)
            good.size = (size_t)(content.data + content.size - good.data);
    } while (progress == HTTP_INCOMPLETE && input->size);

    bool wraps = relay->wraps && good.size;
    if (wraps) {
        append_number(out, good.size, 16);
        buffer_append_text(out, "\r\n");
    }
    pieces[0] = progress == HTTP_DONE ? relay_ending(relay, out) : buffer_slice(out);
    pieces[1] = good;
    pieces[2] = wraps ? SLICE("\r\n") : SLICE("");
    return progress;
}

struct slice relay_ending(struct relay *relay, struct buffer *out)
{
    append_content(relay, out, buffer_slice(&relay->held));
    if (relay->wraps)
        buffer_append_text(out, "0\r\n\r\n");
    return buffer_slice(out);
}
