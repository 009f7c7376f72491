#include "config/bundle.h"

#include <xxhash.h>

#include "config/change.h"
#include "wire/msgpack.h"

static bool is_folder(const char *path)
{
    (void)path;
    return true; /* a host may lack it, and then has nothing from it */
}

struct config *bundle_read_text(const char *path, struct slice text, struct slice files,
                                enum config_use role, struct error *error)
{
    return config_read_text(path, text, role,
                            &(struct config_files){.is_folder = is_folder, .packed = files}, error);
}

bool bundle_pack(const char *path, struct slice text, struct slice files, enum config_use role,
                 struct buffer *out, struct error *error)
{
    struct config *part = bundle_read_text(path, text, files, role, error);
    if (!part)
        return false;
    files = buffer_slice(&part->files_read);
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "path"), path);
    msgpack_put_binary(msgpack_field(map, "text"), text);
    buffer_append_slice(msgpack_field(map, "files"), files);
    uint64_t digest = XXH64(files.data, files.size, config_digest_for(&part->digests, role));
    msgpack_put_int(msgpack_field(map, "digest"), (int64_t)(digest >> 1));
    config_destroy(part);
    return true;
}

struct config *bundle_read(struct slice bundle, enum config_use role, struct error *error)
{
    if (!msgpack_is(msgpack_get(bundle, "files"), MSGPACK_MAP)) {
        error_fill(error, ERROR_FAILED, "the broker's configuration is damaged");
        return NULL;
    }
    char *path = msgpack_copy_text(msgpack_get(bundle, "path"));
    struct config *config = bundle_read_text(path, msgpack_get_bytes(bundle, "text"),
                                             msgpack_get(bundle, "files"), role, error);
    free(path);
    return config;
}

int64_t bundle_digest(struct slice bundle)
{
    return msgpack_get_int(bundle, "digest", 0);
}
