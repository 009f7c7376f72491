/* Who is calling, and what they may do. */
#pragma once

#include <sys/types.h>

#include "auth/token.h"

enum permission {
    PERMISSION_READ = 1 << 0,       /* all but others' commands and output */
    PERMISSION_SUBMIT = 1 << 1,     /* run commands under its own account */
    PERMISSION_CANCEL = 1 << 2,     /* its own jobs */
    PERMISSION_ADMINISTER = 1 << 3, /* others' jobs, any consumer, hosts, tokens and the store */
    PERMISSION_APPLY = 1 << 4,      /* have the broker read a file as its configuration */
    PERMISSION_BE_ROOT = 1 << 5,    /* run commands as root */
    PERMISSION_JOIN = 1 << 6,
    PERMISSION_HOST = 1 << 7, /* speak as the agent of one host */
    PERMISSION_GATEWAY = 1 << 8,
    PERMISSION_PEER = 1 << 9,                                /* speak as a peer cluster */
    PERMISSION_SERVE = PERMISSION_HOST | PERMISSION_GATEWAY, /* either */
};

enum {
    PRINCIPAL_NAME_BYTES = 256
};

struct principal {
    unsigned permissions;
    char name[PRINCIPAL_NAME_BYTES]; /* of its account or host; empty if it has neither */
    const struct token *token;       /* whose terms it is under, or NULL */
    const char *way;                 /* in: "socket", "token" or "certificate" */
};

struct principal principal_create(const char *name, unsigned permissions, const char *way);

unsigned principal_permissions_of(enum token_role role);

/* Passes if it has any of those needed. */
bool principal_check(const struct principal *principal, unsigned needed, struct error *error);

/* Whether it may see and change what is private to that account's jobs. */
bool principal_stands_for(const struct principal *principal, const char *user);

/* The name of a Unix account, or else its number. The caller frees it. */
char *principal_name_of_user(uid_t user);

/* Refuses root, by any name that this host has for it, unless it may be root. It may ask a
 * directory server. */
bool principal_may_run_as(const struct principal *principal, const char *user, struct error *error);
