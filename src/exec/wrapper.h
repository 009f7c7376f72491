/* The words that run a command in the member's container image or conda environment, if it has one.
 * Those programs run as the member's user, inside its cell, so its limits hold whatever they do. */
#pragma once

#include "exec/cell.h"
#include "exec/words.h"

struct wrapping {
    const struct words *environment;
    bool is_visitor; /* the member's own command is running already */
    bool has_input;
    bool has_terminal;
    int last_fd; /* the highest that the command is to inherit */
};

/* Adds what goes before the command. Call it as the member's user. The error is a phrase that
 * follows "it". */
bool wrapper_add_words(const struct cell *cell, const struct wrapping *wrapping,
                       struct words *words, struct error *error);

/* Podman stands between the shim and the command, and keeps a record that must be removed. */
bool wrapper_is_podman(const struct cell *cell);

/* The command that removes that record, if it is still there. */
struct words wrapper_removal(const struct cell *cell);

/* Sends SIGHUP to what a visitor has started in Podman's container, which Podman does not do. */
void wrapper_hang_up(const struct cell *cell, pid_t visitor);
