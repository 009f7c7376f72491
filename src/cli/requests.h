/* The requests that a command line asks for: those of -f, or one, with the flags over them. */
#pragma once

#include "cli/invocation.h"
#include "config/request_file.h"
#include "wire/msgpack.h"

/* Reads a file, or standard input for "-". Free it in either case. */
bool requests_read(const char *path, struct request_file *file, struct error *error);

/* Each is checked and has an absolute workdir or none. The operands, if any, are the command; it
 * may have none, and no name. Free the file in either case. */
bool requests_gather(const struct invocation *invocation, struct request_file *file,
                     struct error *error);

/* The same for services, each as the request of one instance. Of several, --name may choose one. */
bool requests_gather_services(const struct invocation *invocation, struct request_file *file,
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

/* Completes a request with our folder and umask, and writes it as the parameter `request`. */
bool requests_put(struct msgpack_open params, struct request *request, struct error *error);

/* Writes the parameter `env`. A document's variables go over those that are inherited; either may
 * be NULL. Our token is not passed on, or whoever has a host could act as anyone whose job ran
 * there. */
bool requests_put_environment(struct msgpack_open params, const struct request_document *document,
                              char **inherited, struct error *error);

/* The broker's errors begin with the key that they are about. Puts its line before one, unless a
 * flag has set that key. Returns false. */
bool requests_place_refusal(const struct invocation *invocation, const struct request_file *file,
                            struct error *error);
