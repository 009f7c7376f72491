/* A chunked body (RFC 9112, section 7.1) is read a byte at a time outside its data:
 *
 *   SIZE_START SIZE [SIZE_BLANK] [EXTENSION] SIZE_LF  CHUNK CHUNK_CR CHUNK_LF      for each chunk
 *   TRAILER_START TRAILER_NAME TRAILER_VALUE TRAILER_LF                            after size 0
 *   TRAILER_START LAST_LF FINISHED
 */
#include "wire/http.h"

#include "base/text.h"
#include "wire/http_syntax.h"

enum state {
    FINISHED,
    BROKEN,
    COUNTED,
    OPEN_ENDED,
    SIZE_START,
    SIZE,
    SIZE_BLANK,
    EXTENSION,
    SIZE_LF,
    CHUNK,
    CHUNK_CR,
    CHUNK_LF,
    TRAILER_START,
    TRAILER_NAME,
    TRAILER_VALUE,
    TRAILER_LF,
    LAST_LF,
};

void http_body_start(struct http_body *body, const struct http_head *head)
{
    *body = (struct http_body){.remaining = head->length, .state = FINISHED};
    if (head->framing == HTTP_CHUNKED)
        body->state = SIZE_START;
    else if (head->framing == HTTP_UNTIL_CLOSE)
        body->state = OPEN_ENDED;
    else if (head->length)
        body->state = COUNTED;
}

static enum state refuse(struct http_body *body, int status, const char *reason)
{
    body->fault = (struct http_fault){status, reason};
    return BROKEN;
}

static enum state step_size(struct http_body *body, char byte)
{
    int digit = text_hex_digit(byte);
    if (digit >= 0 && body->state != SIZE_BLANK) {
        if (body->remaining > INT64_MAX / 16)
            return refuse(body, 413, "a chunk's size is too large");
        body->remaining = body->remaining * 16 + (uint64_t)digit;
        return SIZE;
    }
    if (body->state != SIZE_START) {
        if (byte == '\r')
            return SIZE_LF;
        if (byte == ';')
            return EXTENSION;
        if (http_is_blank(byte))
            return SIZE_BLANK;
    }
    return refuse(body, 400, "a chunk must start with its size in hexadecimal, then CR LF");
}

static enum state step_trailer_name(struct http_body *body, char byte)
{
    if (http_is_token_byte((unsigned char)byte))
        return TRAILER_NAME;
    if (body->state == TRAILER_START && byte == '\r')
        return LAST_LF;
    if (body->state == TRAILER_NAME && byte == ':')
        return TRAILER_VALUE;
    return refuse(body, 400, "after the last chunk come trailers as NAME: VALUE, then CR LF");
}

static enum state expect(struct http_body *body, bool found, enum state next)
{
    return found ? next : refuse(body, 400, "a chunk's size and its data must each end in CR LF");
}

static enum state step(struct http_body *body, char byte)
{
    if (++body->overhead > HTTP_MAX_HEAD_BYTES)
        return refuse(body, 431, "a chunk's extensions or trailers are over the limit of 64 KiB");
    switch (body->state) {
    case SIZE_START:
    case SIZE:
    case SIZE_BLANK:
        return step_size(body, byte);
    case EXTENSION:
    case TRAILER_VALUE:
        if (http_is_text_byte((unsigned char)byte))
            return body->state;
        return expect(body, byte == '\r', body->state == EXTENSION ? SIZE_LF : TRAILER_LF);
    case SIZE_LF:
        body->overhead = 0;
        return expect(body, byte == '\n', body->remaining ? CHUNK : TRAILER_START);
    case CHUNK_CR:
        return expect(body, byte == '\r', CHUNK_LF);
    case CHUNK_LF:
        return expect(body, byte == '\n', SIZE_START);
    case TRAILER_START:
    case TRAILER_NAME:
        return step_trailer_name(body, byte);
    default:
        return expect(body, byte == '\n', body->state == LAST_LF ? FINISHED : TRAILER_START);
    }
}

static void take_content(struct http_body *body, struct slice *input, struct slice *piece)
{
    *piece = *input;
    if (body->state != OPEN_ENDED) {
        if (piece->size > body->remaining)
            piece->size = (size_t)body->remaining;
        body->remaining -= piece->size;
        if (!body->remaining)
            body->state = body->state == CHUNK ? CHUNK_CR : FINISHED;
    }
    *input = slice_skip(*input, piece->size);
}

enum http_progress http_body_next(struct http_body *body, struct slice *input, struct slice *piece)
{
    *piece = (struct slice){input->data, 0};
    while (input->size && body->state != FINISHED && body->state != BROKEN) {
        if (body->state != COUNTED && body->state != OPEN_ENDED && body->state != CHUNK) {
            body->state = (uint8_t)step(body, input->data[0]);
            *input = slice_skip(*input, 1);
        } else if (piece->size) {
            break;
        } else {
            take_content(body, input, piece);
        }
    }
    if (body->state == BROKEN)
        return HTTP_FAULT;
    return body->state == FINISHED ? HTTP_DONE : HTTP_INCOMPLETE;
}

bool http_body_may_end(const struct http_body *body)
{
    return body->state == FINISHED || body->state == OPEN_ENDED;
}
