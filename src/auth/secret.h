/* Random secrets that live in files of mode 0600, and what is done with them. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* In a broker's state folder. Every other key of the cluster is derived from it. */
#define SECRET_CLUSTER_FILE "cluster.key"

enum {
    SECRET_BYTES = 32
};

struct secret {
    char text[2 * SECRET_BYTES + 1]; /* in hexadecimal */
};

struct secret secret_generate(void);

/* HMAC-SHA256: only a holder of the key can make it, and it tells nothing of the key. */
struct secret secret_derive(const struct secret *key, struct slice purpose);

/* Reads the file, first making it if there is none. */
bool secret_load(const char *path, struct secret *secret, struct error *error);

/* Takes the same time wherever they differ. */
bool secret_matches(const struct secret *secret, struct slice offered);

/* AES-256-GCM. Both append to `out`. Unsealing fails if the key differs or a byte has changed. */
bool secret_seal(const struct secret *key, struct slice plain, struct buffer *out);
bool secret_unseal(const struct secret *key, struct slice sealed, struct buffer *out);
