/* The vector kernel, written once in the compiler's vector types. json_kernel.c includes it for
 * each instruction set, after defining:
 *
 *   VECTOR_NAME(name)    the name with that set's prefix
 *   VECTOR_BYTES         the width
 *   VECTOR_TARGET        the attribute that enables the set
 *   VECTOR_MASK(vector)  the top bit of each byte, gathered into an integer...
 *   VECTOR_MASK_BITS     ...in which each byte has this many bits
 *
 * A byte's neighbours come from overlapping loads. The scalar kernel finishes what is too short for
 * a block. */

typedef unsigned char VECTOR_NAME(bytes)
    __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
#define VECTOR VECTOR_NAME(bytes)
#define VECTOR_AT(pointer) (*(const VECTOR *)(pointer))

/* Whether any byte of the block may not follow the three before it (Unicode, table 3-7). */
VECTOR_TARGET static inline bool VECTOR_NAME(breaks_utf8)(const char *block)
{
    VECTOR byte = VECTOR_AT(block);
    VECTOR back3 = VECTOR_AT(block - 3);
    if (!VECTOR_MASK(byte | back3))
        return false;
    VECTOR back1 = VECTOR_AT(block - 1);
    VECTOR back2 = VECTOR_AT(block - 2);
    VECTOR continues = (VECTOR)((byte & 0xC0) == 0x80);
    VECTOR must_continue = (VECTOR)((back1 >= 0xC0) | (back2 >= 0xE0) | (back3 >= 0xF0));
    VECTOR overlong = (VECTOR)(((byte & 0xFE) == 0xC0) | ((back1 == 0xE0) & (byte <= 0x9F)) |
                               ((back1 == 0xF0) & (byte <= 0x8F)));
    VECTOR surrogate = (VECTOR)((back1 == 0xED) & (byte >= 0xA0));
    VECTOR too_large = (VECTOR)((byte >= 0xF5) | ((back1 == 0xF4) & (byte >= 0x90)));
    return VECTOR_MASK((continues ^ must_continue) | overlong | surrogate | too_large) != 0;
}

VECTOR_TARGET static size_t VECTOR_NAME(utf8_size)(const char *text, size_t size)
{
    /* A block looks three bytes back, so it starts after at least three good ones. */
    size_t done = scalar_utf8_size(text, size < 6 ? size : 6);
    if (done < 3)
        return done;
    while (size - done >= VECTOR_BYTES && !VECTOR_NAME(breaks_utf8)(text + done))
        done += VECTOR_BYTES;
    /* The last character may be unfinished: go back to its start. */
    do
        done--;
    while ((text[done] & 0xC0) == 0x80);
    return done + scalar_utf8_size(text + done, size - done);
}

/* A leader is a backslash that is not itself escaped. */
VECTOR_TARGET static size_t VECTOR_NAME(plain_size)(const char *text, size_t size)
{
    const uint64_t first_byte = (1U << VECTOR_MASK_BITS) - 1;
    uint64_t carried = 0; /* first_byte, if the block before ended in a leader */
    size_t done = 0;
    for (; size - done > VECTOR_BYTES; done += VECTOR_BYTES) {
        VECTOR byte = VECTOR_AT(text + done);
        VECTOR next = VECTOR_AT(text + done + 1);
        uint64_t leaders = VECTOR_MASK(byte == '\\') & ~carried;
        for (uint64_t twins; (twins = leaders & leaders << VECTOR_MASK_BITS);)
            leaders &= ~(first_byte << __builtin_ctzll(twins));
        uint64_t escaped = leaders << VECTOR_MASK_BITS | carried;
        uint64_t common =
            VECTOR_MASK((next == 'n') | (next == '"') | (next == '\\') | (next == 't'));
        uint64_t stops =
            (VECTOR_MASK((byte <= 0x1F) | (byte == '"')) & ~escaped) | (leaders & ~common);
        if (stops)
            return done + (size_t)__builtin_ctzll(stops) / VECTOR_MASK_BITS;
        carried = leaders >> (VECTOR_BYTES - 1) * VECTOR_MASK_BITS;
    }
    done += carried != 0;
    return done + scalar_plain_size(text + done, size - done);
}

#undef VECTOR
#undef VECTOR_AT
#undef VECTOR_NAME
#undef VECTOR_BYTES
#undef VECTOR_TARGET
#undef VECTOR_MASK
#undef VECTOR_MASK_BITS
