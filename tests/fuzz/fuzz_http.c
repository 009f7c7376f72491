/* The HTTP parser against itself, with the input split, and against Node's http-parser. Ours is the
 * stricter, so the rule is: whatever message ours accepts, theirs must read in the same way. */
#include <assert.h>
#include <http_parser.h>

#include "base/buffer.h"
#include "fuzz.h"
#include "wire/http.h"

struct message {
    enum http_progress progress;
    size_t size;
    struct buffer headers; /* each as LF NAME:VALUE, without blanks */
    struct buffer body;
    bool keep_alive;
    bool past_head;
    bool in_name;
};

static void message_free(struct message *message)
{
    buffer_free(&message->headers);
    buffer_free(&message->body);
}

static void note_header(struct message *message, bool is_name, struct slice text)
{
    if (message->past_head)
        return;
    if (is_name != message->in_name)
        buffer_append_text(&message->headers, is_name ? "\n" : ":");
    message->in_name = is_name;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] != ' ' && text.data[i] != '\t')
            buffer_append(&message->headers, &text.data[i], 1);
    }
}

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

static struct message read_ours(struct slice text, bool is_reply, size_t stride,
                                struct http_head *head)
{
    struct message message = {0};
    size_t scanned = 0;
    struct slice input = {text.data, 0};
    do {
        input.size = least(input.size + stride, text.size);
        message.progress = is_reply ? http_parse_response(input, &scanned, false, head)
                                    : http_parse_request(input, &scanned, head);
    } while (message.progress == HTTP_INCOMPLETE && input.size < text.size);
    if (message.progress != HTTP_DONE)
        return message;
    struct http_header header;
    for (struct slice fields = head->fields; http_next_header(&fields, &header);) {
        note_header(&message, true, header.name);
        note_header(&message, false, header.value);
    }
    message.past_head = true;
    message.keep_alive = head->keep_alive;
    message.size = head->size;
    struct http_body body;
    http_body_start(&body, head);
    do {
        struct slice piece;
        input = (struct slice){text.data + message.size, least(stride, text.size - message.size)};
        message.progress = http_body_next(&body, &input, &piece);
        buffer_append_slice(&message.body, piece);
        message.size = (size_t)(input.data - text.data);
    } while (message.progress == HTTP_INCOMPLETE && message.size < text.size);
    return message;
}

static int on_name(http_parser *parser, const char *at, size_t size)
{
    note_header(parser->data, true, (struct slice){at, size});
    return 0;
}

static int on_value(http_parser *parser, const char *at, size_t size)
{
    note_header(parser->data, false, (struct slice){at, size});
    return 0;
}

static int on_head(http_parser *parser)
{
    struct message *message = parser->data;
    message->past_head = true;
    message->keep_alive = http_should_keep_alive(parser);
    /* It leaves it to its caller to say that these have no body. */
    unsigned status = parser->type == HTTP_RESPONSE ? parser->status_code : 200;
    return status < 200 || status == 204 || status == 304;
}

static int on_body(http_parser *parser, const char *at, size_t size)
{
    buffer_append(&((struct message *)parser->data)->body, at, size);
    return 0;
}

static int on_end(http_parser *parser)
{
    ((struct message *)parser->data)->progress = HTTP_DONE;
    http_parser_pause(parser, 1);
    return 0;
}

/* http-parser takes a name that only starts like Transfer-Encoding for that header, and reads the
 * values of the framing headers less liberally than the RFC does. */
static bool has_odd_framing(const struct http_head *head)
{
    static const char coding[] = "transfer-encoding";
    struct http_header header;
    for (struct slice fields = head->fields; http_next_header(&fields, &header);) {
        struct slice start = {header.name.data, least(header.name.size, strlen(coding))};
        bool is_coding = slice_is_any_case(start, coding);
        if (is_coding && (start.size < header.name.size || !HTTP_NAME_IS(header.value, "chunked")))
            return true;
        if ((is_coding || HTTP_NAME_IS(header.name, "content-length")) &&
            (head->framing == HTTP_NO_BODY || memchr(header.line.data, '\t', header.line.size)))
            return true;
    }
    return false;
}

/* What the RFC allows but http-parser refuses: a method or a target that it does not know, and a
 * Content-Length repeated with one value. It also stops at an upgrade, and takes trailers for
 * framing headers. */
static bool is_beyond_theirs(const http_parser *parser, const struct http_head *head)
{
    enum http_errno error = HTTP_PARSER_ERRNO(parser);
    bool in_trailers =
        ((const struct message *)parser->data)->past_head &&
        (error == HPE_UNEXPECTED_CONTENT_LENGTH || error == HPE_INVALID_CONTENT_LENGTH ||
         error == HPE_INVALID_TRANSFER_ENCODING);
    return in_trailers || error == HPE_INVALID_METHOD || error == HPE_INVALID_URL ||
           (error == HPE_UNEXPECTED_CONTENT_LENGTH && head->framing == HTTP_LENGTH) ||
           parser->upgrade || slice_is(head->method, "CONNECT") || has_odd_framing(head);
}

static void assert_same(const struct message *a, const struct message *b)
{
    assert(a->progress == b->progress && a->size == b->size);
    assert(slice_equal(buffer_slice(&a->headers), buffer_slice(&b->headers)));
    assert(slice_equal(buffer_slice(&a->body), buffer_slice(&b->body)));
}

static void check_with_theirs(struct slice text, const struct message *ours,
                              const struct http_head *head)
{
    static const http_parser_settings settings = {
        .on_header_field = on_name,
        .on_header_value = on_value,
        .on_headers_complete = on_head,
        .on_body = on_body,
        .on_message_complete = on_end,
    };
    struct message theirs = {0};
    http_parser parser;
    http_parser_init(&parser, head->status ? HTTP_RESPONSE : HTTP_REQUEST);
    parser.data = &theirs;
    theirs.size = http_parser_execute(&parser, &settings, text.data, text.size);
    bool tab_after_size =
        HTTP_PARSER_ERRNO(&parser) == HPE_INVALID_CHUNK_SIZE && text.data[theirs.size] == '\t';
    if (!tab_after_size && !is_beyond_theirs(&parser, head)) {
        assert_same(ours, &theirs);
        assert((int)parser.status_code == head->status);
        assert(head->status || slice_is(head->method, http_method_str(parser.method)));
        if (parser.http_minor <= 1 && !head->option_count && !memchr(text.data, '\t', text.size) &&
            !http_find_header(head, "proxy-connection").data)
            assert(ours->keep_alive == theirs.keep_alive);
    }
    message_free(&theirs);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice text = {(const char *)data, size};
    bool is_reply = slice_starts_with(text, "HTTP");
    struct http_head head;
    struct message split = read_ours(text, is_reply, size % 7 + 1, &head);
    struct message whole = read_ours(text, is_reply, size, &head);
    /* A split head's fault may not be noticed until the head ends. */
    if (whole.past_head || whole.progress != HTTP_FAULT || split.progress != HTTP_INCOMPLETE)
        assert_same(&whole, &split);
    if (whole.past_head && whole.progress != HTTP_FAULT)
        check_with_theirs(text, &whole, &head);
    message_free(&whole);
    message_free(&split);
    return 0;
}
