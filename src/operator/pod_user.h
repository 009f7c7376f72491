/* Who a request's pod runs as. On the shared volume, files go by that. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/array.h"
#include "base/error.h"

struct pod_user {
    int64_t id;
    int64_t group;
    ARRAY(gid_t) groups; /* all that it is in; the caller frees them */
};

/* By the accounts of the broker's host, though a number needs none. */
bool pod_user_find(struct pod_user *user, const char *name, struct error *error);
