/* A certificate and its key, in files that may be replaced while they are in use. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct keyfiles {
    const char *cert_path;
    const char *key_path;
    struct buffer cert; /* as last read */
    struct buffer key;
};

/* Sets *has_changed if either differs from what was last read. */
bool keyfiles_read(struct keyfiles *files, bool *has_changed, struct error *error);
void keyfiles_free(struct keyfiles *files);

/* Replaces `out` with a file of PEM, in whichever encoding it was saved. */
bool keyfiles_read_pem(const char *path, struct buffer *out, struct error *error);
