/* Heads are parsed whole. The first try is optimistic, since a head nearly always arrives in one
 * piece. If that runs out of bytes, later calls only search the new bytes for the head's end, so a
 * head is parsed a bounded number of times however it is split. */
#include "wire/http.h"

#include "wire/http_syntax.h"

enum {
    MAX_LEADING_BLANK_LINES = 4,
};

struct parser {
    const char *at;
    const char *end;
    struct http_head *head;
    unsigned hosts;
    bool has_length;
    bool has_coding;
    bool chunked; /* the last coding so far */
    bool other_coding;
    bool close;
    bool keep_alive;
    bool odd_expectation;
};

/* Every step is false when it cannot go on: with a fault, or else for want of bytes. */
static bool refuse(struct parser *parser, int status, const char *reason)
{
    parser->head->fault = (struct http_fault){status, reason};
    return false;
}

static bool malformed(struct parser *parser, const char *reason)
{
    return parser->at < parser->end && refuse(parser, 400, reason);
}

static bool take_byte(struct parser *parser, char byte)
{
    if (parser->at == parser->end || *parser->at != byte)
        return false;
    parser->at++;
    return true;
}

static inline struct slice take_while(struct parser *parser, bool (*belongs)(unsigned char))
{
    const char *start = parser->at;
    const char *at = start;
    while (at < parser->end && belongs((unsigned char)*at))
        at++;
    parser->at = at;
    return (struct slice){start, (size_t)(at - start)};
}

static bool take_line_end(struct parser *parser, const char *otherwise)
{
    bool returned = take_byte(parser, '\r');
    if (returned && take_byte(parser, '\n'))
        return true;
    if (returned || (parser->at < parser->end && *parser->at == '\n'))
        return malformed(parser, "each line of the head must end in CR LF, with neither alone");
    return malformed(parser, otherwise);
}

static bool take_digit(struct parser *parser, int *number)
{
    if (parser->at == parser->end || !http_is_digit(*parser->at))
        return false;
    *number = *number * 10 + (*parser->at++ - '0');
    return true;
}

static bool take_version(struct parser *parser)
{
    const char *reason = "the first line must hold a version such as HTTP/1.1";
    for (const char *letter = "HTTP/"; *letter; letter++) {
        if (!take_byte(parser, *letter))
            return malformed(parser, reason);
    }
    int major = 0;
    int minor = 0;
    if (!take_digit(parser, &major) || !take_byte(parser, '.') || !take_digit(parser, &minor))
        return malformed(parser, reason);
    parser->head->minor_version = minor > 0;
    return major == 1 || refuse(parser, 505, "only HTTP/1.1 and HTTP/1.0 are spoken here");
}

static bool is_target_byte(unsigned char byte)
{
    return byte > ' ' && byte < 0x7f && byte != '#';
}

static bool is_host(struct slice text)
{
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (!http_is_token_byte(byte) && !strchr(":[](),;=", byte))
            return false;
    }
    return true;
}

static bool split_target(struct parser *parser, struct slice target)
{
    struct slice rest = target;
    struct slice path = slice_cut(&rest, '?');
    parser->head->query = slice_skip(target, path.size);
    if (target.data[0] != '/' && !slice_is(target, "*")) {
        struct slice scheme = slice_cut(&path, ':');
        if (!(slice_is_any_case(scheme, "http") || slice_is_any_case(scheme, "https")) ||
            !slice_starts_with(path, "//"))
            return refuse(parser, 400, "the request's target must be a path that starts with /");
        rest = path = slice_skip(path, 2);
        struct slice authority = slice_cut(&rest, '/');
        if (!authority.size || !is_host(authority))
            return refuse(parser, 400, "the request's target has a malformed host");
        path = path.size > authority.size ? slice_skip(path, authority.size) : SLICE("/");
    }
    parser->head->path = path;
    return true;
}

static bool take_request_line(struct parser *parser)
{
    const char *reason = "the first line must be like: POST /v1/completions HTTP/1.1";
    for (int i = 0; i < MAX_LEADING_BLANK_LINES && take_byte(parser, '\r'); i++) {
        if (!take_byte(parser, '\n'))
            return malformed(parser, reason);
    }
    parser->head->method = take_while(parser, http_is_token_byte);
    if (!parser->head->method.size && parser->at < parser->end && *parser->at == 0x16)
        return malformed(parser, "this port speaks plain HTTP, not TLS; use http://");
    if (!parser->head->method.size || !take_byte(parser, ' '))
        return malformed(parser, reason);
    struct slice target = take_while(parser, is_target_byte);
    if (!target.size || !take_byte(parser, ' '))
        return malformed(parser, reason);
    return take_version(parser) && take_line_end(parser, reason) && split_target(parser, target);
}

static bool take_status_line(struct parser *parser)
{
    const char *reason = "the first line must be like: HTTP/1.1 200 OK";
    struct http_head *head = parser->head;
    if (!take_version(parser))
        return false;
    if (!take_byte(parser, ' '))
        return malformed(parser, reason);
    for (int i = 0; i < 3; i++) {
        if (!take_digit(parser, &head->status))
            return malformed(parser, reason);
    }
    if (head->status < 100)
        return refuse(parser, 400, reason);
    if (take_byte(parser, ' '))
        head->reason = take_while(parser, http_is_text_byte);
    return take_line_end(parser, reason);
}

static bool note_length(struct parser *parser, struct slice value)
{
    const char *reason = "Content-Length must be a number of bytes, in digits alone";
    uint64_t length = 0;
    for (size_t i = 0; i < value.size; i++) {
        if (!http_is_digit(value.data[i]))
            return refuse(parser, 400, reason);
        if (length >= INT64_MAX / 10)
            return refuse(parser, 413, "Content-Length is too large");
        length = length * 10 + (uint64_t)(value.data[i] - '0');
    }
    if (!value.size)
        return refuse(parser, 400, reason);
    if (parser->has_length && length != parser->head->length)
        return refuse(parser, 400, "Content-Length is given twice, with different values");
    parser->has_length = true;
    parser->head->length = length;
    return true;
}

static void note_codings(struct parser *parser, struct slice list)
{
    parser->has_coding = true;
    while (list.size) {
        struct slice coding = slice_trim(slice_cut(&list, ','));
        if (!coding.size)
            continue;
        bool chunked = slice_is_any_case(coding, "chunked");
        parser->other_coding |= parser->chunked || !chunked;
        parser->chunked = chunked;
    }
}

static bool note_connection(struct parser *parser, struct slice list)
{
    struct http_head *head = parser->head;
    while (list.size) {
        struct slice option = slice_trim(slice_cut(&list, ','));
        if (slice_is_any_case(option, "close"))
            parser->close = true;
        else if (slice_is_any_case(option, "keep-alive"))
            parser->keep_alive = true;
        else if (option.size && head->option_count == HTTP_MAX_CONNECTION_OPTIONS)
            return refuse(parser, 431, "Connection names more than 16 headers");
        else if (option.size)
            head->options[head->option_count++] = option;
    }
    return true;
}

static bool note_header(struct parser *parser, struct slice name, struct slice value)
{
    if (HTTP_NAME_IS(name, "content-length"))
        return note_length(parser, slice_trim(value));
    if (HTTP_NAME_IS(name, "connection"))
        return note_connection(parser, value);
    if (HTTP_NAME_IS(name, "transfer-encoding")) {
        note_codings(parser, value);
    } else if (parser->head->status) {
        return true;
    } else if (HTTP_NAME_IS(name, "host")) {
        parser->hosts++;
        return is_host(slice_trim(value)) || refuse(parser, 400, "Host must be HOST or HOST:PORT");
    } else if (HTTP_NAME_IS(name, "expect") && parser->head->minor_version) {
        parser->head->expects_continue = true;
        parser->odd_expectation |= !slice_is_any_case(slice_trim(value), "100-continue");
    }
    return true;
}

static bool take_fields(struct parser *parser)
{
    const char *start = parser->at;
    while (parser->at < parser->end && *parser->at != '\r' && *parser->at != '\n') {
        if (http_is_blank(*parser->at))
            return malformed(parser, "a header may not be indented, or folded over lines");
        struct slice name = take_while(parser, http_is_token_byte);
        if (!name.size || !take_byte(parser, ':'))
            return malformed(parser, "a header must be NAME: VALUE, with no space in the name");
        struct slice value = take_while(parser, http_is_text_byte);
        if (!take_line_end(parser, "a header's value may not hold a control character") ||
            !note_header(parser, name, value))
            return false;
    }
    parser->head->fields = (struct slice){start, (size_t)(parser->at - start)};
    return take_line_end(parser, "the head must end in a blank line");
}

/* RFC 9112, sections 6.3 and 9.3. */
static bool settle_framing(struct parser *parser, enum http_framing otherwise)
{
    struct http_head *head = parser->head;
    if (parser->has_coding) {
        if (parser->has_length)
            return refuse(parser, 400, "send Content-Length or Transfer-Encoding, not both");
        if (!head->minor_version)
            return refuse(parser, 400, "HTTP/1.0 has no Transfer-Encoding; send Content-Length");
        if (!parser->chunked || parser->other_coding)
            return refuse(parser, parser->chunked ? 501 : 400,
                          "Transfer-Encoding must be chunked, once and alone");
    }
    head->framing = parser->chunked ? HTTP_CHUNKED : parser->has_length ? HTTP_LENGTH : otherwise;
    head->keep_alive = !parser->close && (head->minor_version || parser->keep_alive) &&
                       head->framing != HTTP_UNTIL_CLOSE;
    return true;
}

static bool take_request(struct parser *parser)
{
    if (!take_request_line(parser) || !take_fields(parser) || !settle_framing(parser, HTTP_NO_BODY))
        return false;
    if (parser->hosts > 1 || (!parser->hosts && parser->head->minor_version))
        return refuse(parser, 400, "a request must have exactly one Host header");
    return !parser->odd_expectation || refuse(parser, 417, "Expect may only be 100-continue");
}

static bool take_response(struct parser *parser, bool to_head)
{
    struct http_head *head = parser->head;
    if (!take_status_line(parser) || !take_fields(parser))
        return false;
    if (to_head || head->status < 200 || head->status == 204 || head->status == 304) {
        parser->has_length = parser->has_coding = parser->chunked = false;
        head->length = 0;
        return settle_framing(parser, HTTP_NO_BODY);
    }
    return settle_framing(parser, HTTP_UNTIL_CLOSE);
}

/* Whether the bytes after `scanned` end a blank line, or hold a bare LF. */
static bool may_be_whole(struct slice input, size_t scanned)
{
    const char *end = input.data + input.size;
    for (const char *at = input.data + scanned; (at = memchr(at, '\n', (size_t)(end - at))); at++) {
        if (at - input.data < 2 || at[-1] != '\r' || at[-2] == '\n')
            return true;
    }
    return false;
}

/* False if there is no point in parsing yet. */
static bool begin(struct parser *parser, struct slice input, size_t scanned, struct http_head *head)
{
    memset(head, 0, offsetof(struct http_head, options));
    head->fault = (struct http_fault){0};
    *parser = (struct parser){.head = head};
    if (input.size <= scanned)
        return false;
    parser->at = input.data;
    parser->end =
        input.data + (input.size < HTTP_MAX_HEAD_BYTES ? input.size : HTTP_MAX_HEAD_BYTES);
    return !scanned || input.size >= HTTP_MAX_HEAD_BYTES || may_be_whole(input, scanned);
}

static enum http_progress finish(struct parser *parser, bool whole, struct slice input,
                                 size_t *scanned)
{
    *scanned = 0;
    if (whole) {
        parser->head->size = (size_t)(parser->at - input.data);
        return HTTP_DONE;
    }
    if (!parser->head->fault.status && input.size >= HTTP_MAX_HEAD_BYTES)
        refuse(parser, 431, "the head is over the limit of 64 KiB; send fewer or shorter headers");
    if (parser->head->fault.status)
        return HTTP_FAULT;
    *scanned = input.size;
    return HTTP_INCOMPLETE;
}

enum http_progress http_parse_request(struct slice input, size_t *scanned, struct http_head *head)
{
    struct parser parser;
    bool whole = begin(&parser, input, *scanned, head) && take_request(&parser);
    return finish(&parser, whole, input, scanned);
}

enum http_progress http_parse_response(struct slice input, size_t *scanned, bool to_head,
                                       struct http_head *head)
{
    struct parser parser;
    bool whole = begin(&parser, input, *scanned, head) && take_response(&parser, to_head);
    return finish(&parser, whole, input, scanned);
}

enum http_progress http_parse_final_response(struct slice *input, size_t *scanned,
                                             struct http_head *head)
{
    for (;; *input = slice_skip(*input, head->size)) {
        enum http_progress progress = http_parse_response(*input, scanned, false, head);
        if (progress != HTTP_DONE || head->status >= 200)
            return progress;
        if (head->status == 101)
            return HTTP_FAULT;
    }
}
