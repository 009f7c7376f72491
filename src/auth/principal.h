/* Who is calling, and what they may do. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

enum permission {
    PERMISSION_READ = 1 << 0,   /* entities, jobs and their output */
    PERMISSION_SUBMIT = 1 << 1, /* run commands as the broker's user */
    PERMISSION_CANCEL = 1 << 2,
    PERMISSION_SERVE = 1 << 3, /* act as an agent or a gateway */
    PERMISSION_APPLY = 1 << 4, /* have the broker read a file as its configuration */
    PERMISSION_ADMINISTER = 1 << 5,
};

struct principal {
    unsigned permissions;
    uid_t user;
};

/* The user at the other end of the local socket: the broker's own, or root, and nobody else. */
bool principal_of_local_user(uid_t peer, uid_t owner, struct principal *principal,
                             struct error *error);

/* The bearer of the broker's token, who stands for its user, but for root only if allowed. */
struct principal principal_of_token(uid_t owner, bool may_be_root);

/* The name of a Unix account, or else its number. The caller frees it. */
char *principal_name_of_user(uid_t user);

bool principal_check(struct principal principal, enum permission needed, struct error *error);
