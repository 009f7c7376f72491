/* A member's output as it is kept and sent: records in the order in which they were written.
 *
 *     | stream: 1 | size: 3 | bytes |       where the stream is 1 for stdout and 2 for stderr
 *
 * The records keep the two streams in order, and one offset says how far a reader has got. It
 * counts every record that the member ever wrote. A gap stands for those that have been dropped:
 *
 *     | 3 | size: 3 | offset of the next record: 8 | bytes, which say so on stderr | */
#pragma once

#include "base/buffer.h"
#include "base/bytes.h"

enum {
    OUTPUT_HEADER_BYTES = 4,
    OUTPUT_GAP_HEADER_BYTES = OUTPUT_HEADER_BYTES + 8,
    OUTPUT_MAX_RECORD_BYTES = 64 << 10, /* not counting the header */
    OUTPUT_GAP = 3,
};

struct output_record {
    int stream;
    struct slice bytes;
    bool is_gap;
    int64_t next_offset; /* of a gap */
};

static inline void output_write_header(char *header, int stream, size_t size)
{
    header[0] = (char)stream;
    bytes_store(header + 1, 3, size);
}

static inline void output_append_gap(struct buffer *out, int64_t next_offset, struct slice notice)
{
    char header[OUTPUT_GAP_HEADER_BYTES];
    output_write_header(header, OUTPUT_GAP, notice.size);
    bytes_store(header + OUTPUT_HEADER_BYTES, 8, (uint64_t)next_offset);
    buffer_append(out, header, sizeof(header));
    buffer_append_slice(out, notice);
}

/* Takes one record off *input. False if what is there is not a whole record. */
static inline bool output_read(struct slice *input, struct output_record *record)
{
    const char *data = input->data;
    if (!input->size || data[0] < 1 || data[0] > OUTPUT_GAP)
        return false;
    bool is_gap = data[0] == OUTPUT_GAP;
    size_t header = is_gap ? OUTPUT_GAP_HEADER_BYTES : OUTPUT_HEADER_BYTES;
    if (input->size < header || bytes_load(data + 1, 3) > input->size - header)
        return false;
    *record =
        (struct output_record){is_gap ? 2 : data[0],
                               {data + header, bytes_load(data + 1, 3)},
                               is_gap,
                               is_gap ? (int64_t)bytes_load(data + OUTPUT_HEADER_BYTES, 8) : 0};
    *input = slice_skip(*input, header + record->bytes.size);
    return true;
}

/* Where a reader that was at `offset` has got to once it has these records. */
static inline int64_t output_advance(int64_t offset, struct slice records)
{
    for (struct output_record record; output_read(&records, &record);)
        offset = record.is_gap ? record.next_offset
                               : offset + OUTPUT_HEADER_BYTES + (int64_t)record.bytes.size;
    return offset;
}
