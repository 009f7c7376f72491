/* The requests that a command line asks for: those of -f, or one, with the flags over them. */
#pragma once

#include "cli/invocation.h"
#include "config/request_file.h"

/* Reads a file, or standard input for "-". Free it in either case. */
bool requests_read(const char *path, struct request_file *file, struct error *error);

/* Each is checked and has an absolute workdir or none. The operands, if any, are the command; it
 * may have none, and no name. Free the file in either case. */
bool requests_gather(const struct invocation *invocation, struct request_file *file,
                     struct error *error);

/* Leaves one such request in invocation->request, completed: without a command it has "plan". Of
 * a file of several, --name chooses. With a site, which may be NULL, its names are checked too, at
 * their lines. */
bool requests_gather_one_at(struct invocation *invocation, struct config *site,
                            struct error *error);

static inline bool requests_gather_one(struct invocation *invocation, struct error *error)
{
    return requests_gather_one_at(invocation, NULL, error);
}
