/* However a stream is cut, it gives the same records; and printed again, they read back the same.
 */
#include "fuzz.h"

#include <assert.h>

#include "wire/elim.h"

static void print_record(const struct elim_parser *parser, struct buffer *out)
{
    buffer_printf(out, "%zu", elim_pair_count(parser));
    for (size_t i = 0; i < elim_pair_count(parser); i++) {
        struct elim_pair pair = elim_pair_at(parser, i);
        buffer_append_text(out, " ");
        buffer_append_slice(out, pair.name);
        buffer_append_text(out, pair.quoted ? " \"" : " ");
        for (const char *byte = pair.value.data; byte < pair.value.data + pair.value.size; byte++) {
            if (pair.quoted && (*byte == '"' || *byte == '\\'))
                buffer_append_text(out, "\\");
            buffer_append(out, byte, 1);
        }
        buffer_append_text(out, pair.quoted ? "\"" : "");
    }
    buffer_append_text(out, "\n");
}

static bool reprint(struct slice input, size_t piece_size, struct buffer *out)
{
    struct elim_parser parser = {0};
    struct error error;
    enum elim_result result = ELIM_MORE;
    while (input.size && result != ELIM_BAD) {
        struct slice piece = {input.data, input.size < piece_size ? input.size : piece_size};
        result = elim_parse(&parser, &piece, &error);
        input = slice_skip(input, (size_t)(piece.data - input.data));
        if (result == ELIM_RECORD)
            print_record(&parser, out);
    }
    if (result != ELIM_BAD && (result = elim_parse_end(&parser, &error)) == ELIM_RECORD)
        print_record(&parser, out);
    elim_parser_free(&parser);
    return result != ELIM_BAD;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice input = {(const char *)data, size};
    struct buffer whole = {0};
    struct buffer cut = {0};
    struct buffer again = {0};
    bool sound = reprint(input, SIZE_MAX, &whole);
    bool sound_when_cut = reprint(input, 1 + size % 7, &cut);
    bool sound_again = reprint(buffer_slice(&whole), SIZE_MAX, &again);
    assert(sound == sound_when_cut && slice_equal(buffer_slice(&whole), buffer_slice(&cut)));
    assert(whole.size > ELIM_RECORD_LIMIT ||
           (sound_again && slice_equal(buffer_slice(&whole), buffer_slice(&again))));
    buffer_free(&whole);
    buffer_free(&cut);
    buffer_free(&again);
    return 0;
}
