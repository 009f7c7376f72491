/* Moves the consumer tree from one cluster's configuration into another's. The tree is the
 * sections `consumers`, `plans` and `fairshare`, none of which names a file. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Appends the tree of a configuration's text, as YAML. Equal trees give equal bytes. */
bool graft_cut(struct slice text, struct buffer *tree, struct error *error);

/* Appends a text that has that tree in place of its own, and nothing else from `tree`. Its layout
 * and comments are lost. */
bool graft_join(struct slice text, struct slice tree, struct buffer *out, struct error *error);
