#include "gateway/relay.h"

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

static bool is_for_gateway(struct slice name, bool hides_key)
{
    if (HTTP_NAME_IS(name, "host") || HTTP_NAME_IS(name, "expect") ||
        HTTP_NAME_IS(name, "x-tutti-resreq"))
        return true;
    /* Some clients send their key under several names at once. */
    return hides_key && (HTTP_NAME_IS(name, "authorization") || HTTP_NAME_IS(name, "x-api-key") ||
                         HTTP_NAME_IS(name, "api-key"));
}

void relay_request_head(struct buffer *out, const struct http_head *head, const struct url *url,
                        size_t body_size, bool hides_key)
{
    buffer_append_text(out, "POST ");
    buffer_append_text(out, url->path);
    buffer_append_slice(out, head->path);
    buffer_append_slice(out, head->query);
    buffer_append_text(out, " HTTP/1.1\r\nhost: ");
    buffer_append_text(out, url->authority);
    buffer_append_text(out, "\r\n");
    struct http_header header;
    for (struct slice fields = head->fields; http_next_header(&fields, &header);) {
        if (!is_for_gateway(header.name, hides_key) && crosses(head, header.name))
            buffer_append_slice(out, header.line);
    }
    append_length(out, body_size);
    buffer_append_text(out, "\r\n");
}

static void start_framing(struct relay *relay, struct buffer *out, const struct http_head *head,
                          struct outlet *outlet)
{
    http_body_start(&relay->body, head);
    relay->mode = RELAY_COPY;
    if (head->framing == HTTP_NO_BODY)
        return;
    if (head->framing == HTTP_LENGTH) {
        append_length(out, head->length);
    } else if (outlet->is_old) {
        relay->mode = head->framing == HTTP_CHUNKED ? RELAY_UNCHUNK : RELAY_COPY;
        outlet->keep_alive = false;
        outlet->ends_by_closing = true;
    } else {
        relay->mode = head->framing == HTTP_CHUNKED ? RELAY_COPY : RELAY_CHUNK;
        buffer_append_text(out, "transfer-encoding: chunked\r\n");
    }
}

void relay_start(struct relay *relay, struct buffer *out, const struct http_head *head,
                 const char *instance, struct outlet *outlet)
{
    buffer_append_text(out, "HTTP/1.1 ");
    append_number(out, (uint64_t)head->status, 10);
    buffer_append_text(out, " ");
    buffer_append_slice(out, head->reason);
    buffer_append_text(out, "\r\n");
    struct http_header header;
    for (struct slice fields = head->fields; http_next_header(&fields, &header);) {
        if (!HTTP_NAME_IS(header.name, "x-tutti-instance") && crosses(head, header.name))
            buffer_append_slice(out, header.line);
    }
    buffer_append_text(out, "x-tutti-instance: ");
    buffer_append_text(out, instance);
    buffer_append_text(out, "\r\n");
    start_framing(relay, out, head, outlet);
    outlet_end_head(outlet, out);
}

enum http_progress relay_body(struct relay *relay, struct slice *input, struct buffer *out,
                              struct slice pieces[RELAY_PIECES])
{
    struct slice good = {input->data, 0};
    enum http_progress progress;
    do {
        struct slice content;
        progress = http_body_next(&relay->body, input, &content);
        if (relay->mode == RELAY_UNCHUNK)
            buffer_append_slice(out, content);
        else if (progress != HTTP_FAULT)
            good.size = (size_t)(input->data - good.data);
        else if (content.size)
            good.size = (size_t)(content.data + content.size - good.data);
    } while (progress == HTTP_INCOMPLETE && input->size);

    bool wraps = relay->mode == RELAY_CHUNK && good.size;
    if (wraps) {
        append_number(out, good.size, 16);
        buffer_append_text(out, "\r\n");
    }
    pieces[0] = buffer_slice(out);
    pieces[1] = good;
    pieces[2] = wraps ? SLICE("\r\n") : SLICE("");
    return progress;
}

struct slice relay_ending(const struct relay *relay)
{
    return relay->mode == RELAY_CHUNK ? SLICE("0\r\n\r\n") : SLICE("");
}
