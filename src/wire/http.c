/* What a parsed head's headers, path and status mean. */
#include "wire/http.h"

#include <strings.h>

#include "base/memory.h"
#include "base/text.h"
#include "wire/http_syntax.h"

bool http_next_header(struct slice *fields, struct http_header *header)
{
    if (!fields->size)
        return false;
    /* The parser has checked that each line is NAME:VALUE CR LF. */
    const char *start = fields->data;
    const char *colon = memchr(start, ':', fields->size);
    const char *end = memchr(colon, '\r', fields->size - (size_t)(colon - start));
    header->name = (struct slice){start, (size_t)(colon - start)};
    header->line = (struct slice){start, (size_t)(end + 2 - start)};
    const char *value = colon + 1;
    while (http_is_blank(*value))
        value++;
    while (end > value && http_is_blank(end[-1]))
        end--;
    header->value = (struct slice){value, (size_t)(end - value)};
    *fields = slice_skip(*fields, header->line.size);
    return true;
}

struct slice http_find_header(const struct http_head *head, const char *name)
{
    struct http_header header;
    for (struct slice fields = head->fields; http_next_header(&fields, &header);) {
        if (slice_is_any_case(header.name, name))
            return header.value;
    }
    return (struct slice){0};
}

bool http_is_hop_by_hop(const struct http_head *head, struct slice name)
{
    for (size_t i = 0; i < head->option_count; i++) {
        if (head->options[i].size == name.size &&
            strncasecmp(head->options[i].data, name.data, name.size) == 0)
            return true;
    }
    return HTTP_NAME_IS(name, "connection") || HTTP_NAME_IS(name, "keep-alive") ||
           HTTP_NAME_IS(name, "transfer-encoding") || HTTP_NAME_IS(name, "te") ||
           HTTP_NAME_IS(name, "trailer") || HTTP_NAME_IS(name, "upgrade") ||
           HTTP_NAME_IS(name, "proxy-connection") || HTTP_NAME_IS(name, "proxy-authorization") ||
           HTTP_NAME_IS(name, "proxy-authenticate");
}

struct slice http_bearer_token(struct slice authorization)
{
    bool bearer = slice_is_any_case(slice_cut(&authorization, ' '), "bearer");
    return bearer ? slice_trim(authorization) : SLICE("");
}

bool http_percent_decode(struct slice text, char *out, size_t *size)
{
    *size = 0;
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.data[i];
        if (byte == '%') {
            if (text.size - i < 3)
                return false;
            int high = text_hex_digit(text.data[++i]);
            int low = text_hex_digit(text.data[++i]);
            if (high < 0 || low < 0)
                return false;
            byte = (char)(high * 16 + low);
        }
        out[(*size)++] = byte;
    }
    return true;
}

const char *http_reason_phrase(int status)
{
    static const struct {
        int status;
        const char *phrase;
    } phrases[] = {
        {100, "Continue"},
        {200, "OK"},
        {201, "Created"},
        {202, "Accepted"},
        {204, "No Content"},
        {304, "Not Modified"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {408, "Request Timeout"},
        {409, "Conflict"},
        {413, "Content Too Large"},
        {414, "URI Too Long"},
        {415, "Unsupported Media Type"},
        {417, "Expectation Failed"},
        {422, "Unprocessable Content"},
        {429, "Too Many Requests"},
        {431, "Request Header Fields Too Large"},
        {500, "Internal Server Error"},
        {501, "Not Implemented"},
        {502, "Bad Gateway"},
        {503, "Service Unavailable"},
        {504, "Gateway Timeout"},
        {505, "HTTP Version Not Supported"},
    };
    for (size_t i = 0; i < COUNT_OF(phrases); i++) {
        if (phrases[i].status == status)
            return phrases[i].phrase;
    }
    return "";
}
