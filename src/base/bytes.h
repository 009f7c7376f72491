/* Unsigned integers of 1 to 8 bytes, most significant first. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline uint64_t bytes_load(const char *from, size_t width)
{
    uint64_t integer = 0;
    for (size_t i = 0; i < width; i++)
        integer = integer << 8 | (unsigned char)from[i];
    return integer;
}

static inline void bytes_store(char *to, size_t width, uint64_t integer)
{
    for (size_t i = width; i-- > 0; integer >>= 8)
        to[i] = (char)(integer & 0xFF);
}
