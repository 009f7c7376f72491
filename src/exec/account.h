/* The Unix account that a member runs as. */
#pragma once

#include <sys/types.h>

#include "base/array.h"
#include "base/error.h"
#include "base/slice.h"

struct account {
    uid_t uid;
    gid_t gid;
    ARRAY(gid_t) groups;
    bool is_ours; /* this process runs as it already */
    char *name;
    char *home;
    char *shell;
};

/* By name, or else by number. It may wait on a directory service. It fails, with a phrase that
 * follows "it", unless this process can become that account. Free the account in either case. */
bool account_find(struct account *account, struct slice user, struct error *error);
void account_free(struct account *account);

/* For good. Precondition: this process has one thread. */
bool account_become(const struct account *account, struct error *error);
