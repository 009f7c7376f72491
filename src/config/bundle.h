/* The configuration as it travels to an agent or a gateway on another host:
 *
 *     {path, text, files: {PATH: CONTENTS}, digest}
 *
 * `files` has only what that role's sections name, so an agent never gets a key. `digest` changes
 * only when those sections or files do. */
#pragma once

#include "config/config.h"

/* `role` is CONFIG_AGENT or CONFIG_GATEWAY. `files` is the `files_read` of the configuration
 * that was read from that text. */
bool bundle_pack(const char *path, struct slice text, struct slice files, enum config_use role,
                 struct buffer *out, struct error *error);

/* It touches no file. For an agent or a gateway, a key that this release does not know gives a
 * warning, since the broker, which may be newer, has checked them all. */
struct config *bundle_read(struct slice bundle, enum config_use role, struct error *error);

/* The same from its parts, for any use. */
struct config *bundle_read_text(const char *path, struct slice text, struct slice files,
                                enum config_use role, struct error *error);

int64_t bundle_digest(struct slice bundle);
