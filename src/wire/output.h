/* A member's output as it is kept and sent: records in the order in which they were written.
 *
 *     | stream: 1 | size: 3 | bytes |       where the stream is 1 for stdout and 2 for stderr
 *
 * One file keeps the two streams in order, and one offset says how far a reader has got. */
#pragma once

#include "base/bytes.h"
#include "base/slice.h"

enum {
    OUTPUT_HEADER_BYTES = 4,
    OUTPUT_MAX_RECORD_BYTES = 64 << 10, /* not counting the header */
};

struct output_record {
    int stream;
    struct slice bytes;
};

static inline void output_write_header(char *header, int stream, size_t size)
{
    header[0] = (char)stream;
    bytes_store(header + 1, 3, size);
}

/* Takes one record off *input. False if what is there is not a whole record. */
static inline bool output_read(struct slice *input, struct output_record *record)
{
    if (input->size < OUTPUT_HEADER_BYTES || (input->data[0] != 1 && input->data[0] != 2))
        return false;
    size_t size = bytes_load(input->data + 1, 3);
    if (size > input->size - OUTPUT_HEADER_BYTES)
        return false;
    *record = (struct output_record){input->data[0], {input->data + OUTPUT_HEADER_BYTES, size}};
    *input = slice_skip(*input, OUTPUT_HEADER_BYTES + size);
    return true;
}
