/* Holds a member to its slice of a GPU. It gets a folder with the library in preload/ and its
 * account (wire/slice_account.h). Its user cannot enter the state folder, so that only has a link
 * to it. */
#pragma once

#include "exec/cell.h"

/* Whether libraries can be loaded from below that folder. The error says why not, and the fix. */
bool gpu_slice_check_folder(const char *path, struct error *error);

/* Sets the cell's `slice_folder`, if the member has a slice and the host can hold it to that. The
 * error is a phrase that follows "it". */
bool gpu_slice_lay(struct cell *cell, struct error *error);

/* Safe to repeat, and for a member that has none. */
void gpu_slice_remove(const char *state_dir, struct member_id id);

/* Tells its processes how much of the card a burst must leave free. False if it has no account. */
bool gpu_slice_keep_free(const char *state_dir, struct member_id id, int64_t bytes);

/* Whether a control daemon of NVIDIA's Multi-Process Service has its pipes there, as root or this
 * user. */
bool gpu_slice_finds_mps(struct slice folder);

/* Whether the member is to be one of its clients. */
bool gpu_slice_uses_mps(const struct cell *cell);
