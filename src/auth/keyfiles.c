#include "auth/keyfiles.h"

#include "os/file.h"
#include "wire/charset.h"

enum {
    MAX_BYTES = 4 << 20
};

bool keyfiles_read_pem(const char *path, struct buffer *out, struct error *error)
{
    struct buffer bytes = {0}, decoded = {0};
    bool ok = file_read(path, MAX_BYTES, &bytes, error);
    out->size = 0;
    if (ok)
        buffer_append_slice(out, charset_decode(buffer_slice(&bytes), &decoded));
    buffer_free(&decoded);
    buffer_free(&bytes);
    return ok;
}

bool keyfiles_read(struct keyfiles *files, bool *has_changed, struct error *error)
{
    struct keyfiles next = {files->cert_path, files->key_path};
    if (!keyfiles_read_pem(next.cert_path, &next.cert, error) ||
        !keyfiles_read_pem(next.key_path, &next.key, error)) {
        keyfiles_free(&next);
        return false;
    }
    *has_changed = !slice_equal(buffer_slice(&next.cert), buffer_slice(&files->cert)) ||
                   !slice_equal(buffer_slice(&next.key), buffer_slice(&files->key));
    keyfiles_free(files);
    *files = next;
    return true;
}

void keyfiles_free(struct keyfiles *files)
{
    buffer_free(&files->cert);
    buffer_free(&files->key);
}
