/* HTTP/1.1 messages, by RFC 9112 and RFC 9110. Nothing here allocates: every slice points into the
 * caller's bytes. Where the RFC lets a recipient either repair or refuse, this refuses, so that no
 * other parser on the path can disagree about where a message ends. */
#pragma once

#include <stdint.h>

#include "base/slice.h"

enum {
    HTTP_MAX_HEAD_BYTES = 64 * 1024, /* also of a body's trailers */
    HTTP_MAX_CONNECTION_OPTIONS = 16,
};

enum http_progress {
    HTTP_INCOMPLETE,
    HTTP_DONE,
    HTTP_FAULT, /* answer if it was a request, then close the connection */
};

struct http_fault {
    int status;         /* what a server answers */
    const char *reason; /* a static sentence, with no character that JSON must escape */
};

enum http_framing {
    HTTP_NO_BODY,
    HTTP_LENGTH,
    HTTP_CHUNKED,
    HTTP_UNTIL_CLOSE, /* only a response */
};

struct http_head {
    size_t size; /* of the head, with its blank line */

    /* Of a request. A target in absolute form loses its scheme and authority. */
    struct slice method;
    struct slice path;  /* with its percent escapes */
    struct slice query; /* empty, or from the question mark */
    bool expects_continue;

    /* Of a response. A 1xx response is a whole message, and another follows it. */
    int status;
    struct slice reason;

    int minor_version; /* 0 or 1 */
    bool keep_alive;   /* the connection may carry another message */
    enum http_framing framing;
    uint64_t length;     /* for HTTP_LENGTH, else 0 */
    struct slice fields; /* the header lines, for http_next_header */
    size_t option_count; /* what Connection names, apart from close and keep-alive */
    struct slice options[HTTP_MAX_CONNECTION_OPTIONS];

    struct http_fault fault; /* after HTTP_FAULT */
};

struct http_header {
    struct slice name;
    struct slice value; /* trimmed */
    struct slice line;  /* all of it, with its CRLF */
};

/* Whether a header's name is the literal, in any case. Most names fail on their size alone. */
#define HTTP_NAME_IS(name, literal)                                                                \
    ((name).size == sizeof(literal) - 1 && slice_is_any_case(name, literal))

/* Each parses the head that `input` starts with. Set *scanned to 0 for a new message. After
 * HTTP_INCOMPLETE call again with the same bytes, wherever they have moved, and more; *scanned
 * keeps the total work linear, and `head` need not be kept. After HTTP_DONE it is 0 again. */
enum http_progress http_parse_request(struct slice input, size_t *scanned, struct http_head *head);
/* `to_head` says that the request's method was HEAD. */
enum http_progress http_parse_response(struct slice input, size_t *scanned, bool to_head,
                                       struct http_head *head);

/* Parses past any interim responses to a POST, and leaves *input at the final one. */
enum http_progress http_parse_final_response(struct slice *input, size_t *scanned,
                                             struct http_head *head);

/* Takes the first header off *fields, which starts as a parsed head's `fields`. */
bool http_next_header(struct slice *fields, struct http_header *header);

/* The value of the first header of that name, in any case. Its data is NULL if there is none. */
struct slice http_find_header(const struct http_head *head, const char *name);

/* Whether a header concerns only this connection, so that a proxy must drop it. */
bool http_is_hop_by_hop(const struct http_head *head, struct slice name);

/* The token of an Authorization value "Bearer TOKEN", or the empty slice. */
struct slice http_bearer_token(struct slice authorization);

/* Decodes percent escapes into `out`, which has room for text.size bytes. False for a bad one. */
bool http_percent_decode(struct slice text, char *out, size_t *size);

/* "Not Found" for 404; empty for a status that has no phrase here. */
const char *http_reason_phrase(int status);

/* Decodes one body as it arrives. The caller enforces its own limit on the size. */
struct http_body {
    uint64_t remaining; /* of the body, or of the current chunk */
    uint32_t overhead;  /* bytes of the current size line, or of the trailers */
    uint8_t state;
    struct http_fault fault; /* after HTTP_FAULT */
};

void http_body_start(struct http_body *body, const struct http_head *head);

/* Takes bytes off the front of *input and sets *piece to the content among them, which may be
 * empty. Use the piece whatever the result, and after HTTP_INCOMPLETE call again while input is
 * left. After HTTP_DONE, what is left belongs to the next message. Call it once even with no input,
 * since a body may be empty. Trailers are checked and dropped. */
enum http_progress http_body_next(struct http_body *body, struct slice *input, struct slice *piece);

/* Whether the body is whole if the peer closes the connection now. */
bool http_body_may_end(const struct http_body *body);
