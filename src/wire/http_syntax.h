/* The classes of bytes in RFC 9110's grammar. Private to wire/http*.c. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

static inline bool http_is_token_byte(unsigned char byte)
{
    /* One bit for each ASCII byte: digits, letters and !#$%&'*+-.^_`|~ */
    static const uint64_t bits[4] = {0x03ff6cfa00000000, 0x57ffffffc7fffffe};
    return bits[byte >> 6] >> (byte & 63) & 1;
}

/* What a field value, a reason phrase or a chunk extension may hold. */
static inline bool http_is_text_byte(unsigned char byte)
{
    return byte >= ' ' ? byte != 0x7f : byte == '\t';
}

static inline bool http_is_blank(char byte)
{
    return byte == ' ' || byte == '\t';
}

static inline bool http_is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}
