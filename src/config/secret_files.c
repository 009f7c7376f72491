#include "config/secret_files.h"

#include <ctype.h>

#include "wire/charset.h"

enum {
    LONGEST_KEY_FILE_BYTES = 8192,
    LONGEST_PEM_FILE_BYTES = 4 << 20,
};

static bool check_key(struct slice secret, const char *path, struct error *error)
{
    if (secret.size == 0)
        return error_invalid(error, "%s is empty; put the key in it", path);
    for (size_t i = 0; i < secret.size; i++) {
        if (!isgraph((unsigned char)secret.data[i]))
            return error_invalid(error, "%s must hold one key alone, in ASCII with no spaces",
                                 path);
    }
    return true;
}

static bool check_pem(struct slice text, const char *path, struct error *error)
{
    return (text.size && memmem(text.data, text.size, "-----BEGIN ", 11) &&
            !slice_holds(text, '\0')) ||
           error_invalid(error,
                         "%s is not PEM; convert a DER file with `openssl x509` or `openssl pkey`",
                         path);
}

static bool read_checked(struct reader *reader, const struct yaml_node *node, size_t limit,
                         bool (*check)(struct slice, const char *, struct error *),
                         const char **contents)
{
    struct slice written = yaml_slice(node);
    if (slice_starts_with(written, "-----BEGIN "))
        return reader_fail(reader, node, "put this in a file, and name that");
    const char *path = reader_path(reader, node);
    if (!path)
        return false;
    struct buffer bytes = {0};
    struct buffer decoded = {0};
    bool ok = reader_file(reader, path, limit, &bytes);
    if (ok) {
        struct slice text = slice_trim(charset_decode(buffer_slice(&bytes), &decoded));
        ok = check(text, path, reader->error);
        *contents = arena_copy(&reader->config->arena, text);
    } else if (slice_starts_with(written, "sk-")) {
        error_fill(reader->error, ERROR_INVALID,
                   "this looks like a key; put it in a file, and name that");
    }
    buffer_free(&decoded);
    buffer_free(&bytes);
    return ok || reader_blame(reader, node);
}

bool secret_files_key(struct reader *reader, const struct yaml_node *node, void *target)
{
    return read_checked(reader, node, LONGEST_KEY_FILE_BYTES, check_key, target);
}

bool secret_files_pem(struct reader *reader, const struct yaml_node *node, void *target)
{
    return read_checked(reader, node, LONGEST_PEM_FILE_BYTES, check_pem, target);
}
