#include "store/archive.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include "base/units.h"
#include "os/clock.h"
#include "store/journal.h"
#include "wire/msgpack.h"

enum {
    VERSION = 1,
    PART_BYTES = 128 << 10,
};

struct scribe {
    const struct archive_sink *sink;
    EVP_MD_CTX *digest;
    struct buffer part;
    int64_t record_count;
};

static bool flush(struct scribe *scribe, bool is_last, struct error *error)
{
    struct buffer *part = &scribe->part;
    bool ok = EVP_DigestUpdate(scribe->digest, part->data, part->size);
    if (ok && is_last) {
        unsigned char *sum = (unsigned char *)buffer_reserve(part, SHA256_DIGEST_LENGTH);
        ok = EVP_DigestFinal_ex(scribe->digest, sum, NULL);
        part->size += SHA256_DIGEST_LENGTH;
    }
    ok = (ok || error_set(error, ERROR_FAILED, "OpenSSL cannot compute SHA-256")) &&
         scribe->sink->write(scribe->sink->context, buffer_slice(part), error);
    part->size = 0;
    return ok;
}

static bool write_record(void *context, struct slice key, struct slice value, struct error *error)
{
    struct scribe *scribe = context;
    if (slice_is(key, JOURNAL_RESTORING_KEY))
        return error_set(error, ERROR_FAILED, "the store holds a restore that did not finish");
    msgpack_put_string(&scribe->part, key);
    msgpack_put_binary(&scribe->part, value);
    scribe->record_count++;
    return scribe->part.size < PART_BYTES || flush(scribe, false, error);
}

bool archive_write(struct store *store, const char *cluster, const atomic_bool *stop,
                   const struct archive_sink *sink, struct error *error)
{
    struct scribe scribe = {sink, EVP_MD_CTX_new()};
    buffer_printf(&scribe.part, ARCHIVE_MAGIC "%d\n", VERSION);
    struct msgpack_open head = msgpack_begin_map(&scribe.part);
    msgpack_put_text(msgpack_field(head, "cluster"), cluster);
    msgpack_put_text(msgpack_field(head, "release"), TUTTI_VERSION);
    msgpack_put_int(msgpack_field(head, "created_at_ms"), clock_wall_ms());
    int64_t epoch = 0;
    bool ok = ((scribe.digest && EVP_DigestInit_ex(scribe.digest, EVP_sha256(), NULL)) ||
               error_set(error, ERROR_FAILED, "OpenSSL cannot compute SHA-256")) &&
              store->scan(store, stop, &epoch, write_record, &scribe, error);
    if (ok && scribe.record_count == 0)
        ok = error_set(error, ERROR_FAILED, "the store is empty: no broker has used it");
    if (ok) {
        struct msgpack_open tail = msgpack_begin_map(&scribe.part);
        msgpack_put_int(msgpack_field(tail, "epoch"), epoch);
        msgpack_put_int(msgpack_field(tail, "records"), scribe.record_count);
        ok = flush(&scribe, true, error);
    }
    EVP_MD_CTX_free(scribe.digest);
    buffer_free(&scribe.part);
    return ok;
}

bool archive_next(struct slice *records, struct slice *key, struct slice *value)
{
    struct slice rest = *records;
    struct msgpack_token first;
    struct msgpack_token second;
    if (!msgpack_next(&rest, &first) || first.type != MSGPACK_STRING ||
        !msgpack_next(&rest, &second) || second.type != MSGPACK_BINARY)
        return false;
    *key = first.bytes;
    *value = second.bytes;
    *records = rest;
    return true;
}

static bool precedes(struct slice a, struct slice b)
{
    size_t common = a.size < b.size ? a.size : b.size;
    int order = common ? memcmp(a.data, b.data, common) : 0;
    return order < 0 || (order == 0 && a.size < b.size);
}

/* Whatever passes can be committed. */
static bool read_contents(struct slice rest, struct archive *archive)
{
    struct slice head;
    struct slice tail;
    if (!msgpack_take(&rest, &head))
        return false;
    *archive = (struct archive){msgpack_get_bytes(head, "cluster"),
                                msgpack_get_int(head, "created_at_ms", 0), .records = rest};
    for (struct slice last = {0}, key, value; archive_next(&rest, &key, &value); last = key) {
        if (!precedes(last, key) || slice_holds(key, '\0') ||
            slice_is(key, JOURNAL_RESTORING_KEY) || key.size + value.size > STORE_MAX_COMMIT_BYTES)
            return false;
        archive->record_count++;
    }
    if (!msgpack_take(&rest, &tail))
        return false;
    archive->epoch = msgpack_get_int(tail, "epoch", -1);
    return rest.size == 0 && archive->epoch >= 0 && archive->epoch < INT64_C(1) << 52 &&
           msgpack_get_int(tail, "records", -1) == archive->record_count;
}

bool archive_read(struct slice bytes, struct archive *archive, struct error *error)
{
    if (!slice_starts_with(bytes, ARCHIVE_MAGIC))
        return error_invalid(error, "is not a backup; `tutti backup FILE` makes one");
    struct slice rest = slice_skip(bytes, strlen(ARCHIVE_MAGIC));
    int64_t version;
    bool ok = units_parse_integer(slice_cut(&rest, '\n'), 1, INT32_MAX, &version, error);
    if (ok && version > VERSION)
        return error_invalid(error,
                             "is a backup of format %" PRId64 ", and this release reads up to %d; "
                             "use the newer release that wrote it",
                             version, VERSION);
    if ((ok = ok && rest.size > SHA256_DIGEST_LENGTH)) {
        unsigned char sum[SHA256_DIGEST_LENGTH];
        rest.size -= sizeof(sum);
        ok = SHA256((const unsigned char *)bytes.data, bytes.size - sizeof(sum), sum) &&
             memcmp(sum, rest.data + rest.size, sizeof(sum)) == 0;
    }
    return (ok && read_contents(rest, archive)) ||
           error_invalid(error, "is damaged or cut short; use another copy, or another backup");
}
