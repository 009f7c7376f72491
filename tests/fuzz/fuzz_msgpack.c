/* The MessagePack cursor must agree with msgpack-c on what is valid and on every value. */
#include "fuzz.h"

#include <assert.h>
#include <math.h>
#include <msgpack.h>

#include "wire/msgpack.h"
#include "wire/msgpack_json.h"

static void compare(struct slice *cursor, const msgpack_object *theirs)
{
    struct msgpack_token ours;
    assert(msgpack_next(cursor, &ours));
    switch (theirs->type) {
    case MSGPACK_OBJECT_NIL:
        assert(ours.type == MSGPACK_NIL);
        break;
    case MSGPACK_OBJECT_BOOLEAN:
        assert(ours.type == MSGPACK_BOOL && ours.integer == theirs->via.boolean);
        break;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        assert(theirs->via.u64 > INT64_MAX
                   ? ours.type == MSGPACK_DOUBLE && ours.number == (double)theirs->via.u64
                   : ours.type == MSGPACK_INT && ours.integer == theirs->via.i64);
        break;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        assert(ours.type == MSGPACK_INT && ours.integer == theirs->via.i64);
        break;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        assert(ours.type == MSGPACK_DOUBLE);
        assert(ours.number == theirs->via.f64 || (isnan(ours.number) && isnan(theirs->via.f64)));
        break;
    case MSGPACK_OBJECT_STR:
    case MSGPACK_OBJECT_BIN:
        assert(ours.type == (theirs->type == MSGPACK_OBJECT_STR ? MSGPACK_STRING : MSGPACK_BINARY));
        assert(slice_equal(ours.bytes, (struct slice){theirs->via.str.ptr, theirs->via.str.size}));
        break;
    case MSGPACK_OBJECT_EXT:
        assert(ours.type == MSGPACK_EXTENSION && ours.bytes.size == theirs->via.ext.size + 1);
        break;
    case MSGPACK_OBJECT_ARRAY:
        assert(ours.type == MSGPACK_ARRAY && ours.integer == theirs->via.array.size);
        for (int64_t i = 0; i < ours.integer; i++)
            compare(cursor, &theirs->via.array.ptr[i]);
        break;
    case MSGPACK_OBJECT_MAP:
        assert(ours.type == MSGPACK_MAP && ours.integer == theirs->via.map.size);
        for (int64_t i = 0; i < ours.integer; i++) {
            compare(cursor, &theirs->via.map.ptr[i].key);
            compare(cursor, &theirs->via.map.ptr[i].val);
        }
        break;
    }
}

/* msgpack-c allocates whatever a count claims, and wraps round on an extension of 2^32 - 1 bytes.
 */
static bool would_harm_them(struct slice rest)
{
    size_t size = rest.size;
    for (struct msgpack_token token; msgpack_next(&rest, &token);) {
        if (token.type >= MSGPACK_ARRAY && (size_t)token.integer > size)
            return true;
    }
    return slice_starts_with(rest, "\xc9\xff\xff\xff\xff");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice input = {(const char *)data, size};
    struct buffer json = {0};
    msgpack_to_json(&json, input);
    buffer_free(&json);
    struct slice rest = input;
    struct slice value;
    bool valid = msgpack_take(&rest, &value);
    if (would_harm_them(valid ? value : input))
        return 0;

    msgpack_unpacked theirs;
    msgpack_unpacked_init(&theirs);
    size_t used = 0;
    msgpack_unpack_return status = msgpack_unpack_next(&theirs, input.data, size, &used);
    if (status != MSGPACK_UNPACK_NOMEM_ERROR) /* which is how it refuses a depth beyond 32 */
        assert(valid == (status == MSGPACK_UNPACK_SUCCESS));
    if (status == MSGPACK_UNPACK_SUCCESS) {
        assert(used == value.size);
        compare(&value, &theirs.data);
    }
    msgpack_unpacked_destroy(&theirs);
    return 0;
}
