#include "auth/principal.h"

#include <pwd.h>

#include "base/text.h"

bool principal_of_local_user(uid_t peer, uid_t owner, struct principal *principal,
                             struct error *error)
{
    if (peer != owner && peer != 0)
        return error_set(error, ERROR_DENIED,
                         "this broker serves only user %u; start your own with `tutti up`", owner);
    principal->user = peer;
    principal->permissions = PERMISSION_READ | PERMISSION_SUBMIT | PERMISSION_CANCEL |
                             PERMISSION_SERVE | PERMISSION_APPLY | PERMISSION_ADMINISTER;
    return true;
}

struct principal principal_of_token(uid_t owner, bool may_be_root)
{
    bool submits = owner != 0 || may_be_root;
    return (struct principal){PERMISSION_READ | PERMISSION_CANCEL | PERMISSION_ADMINISTER |
                                  (submits ? PERMISSION_SUBMIT : 0),
                              owner};
}

char *principal_name_of_user(uid_t user)
{
    char room[16384];
    struct passwd entry;
    struct passwd *found = NULL;
    getpwuid_r(user, &entry, room, sizeof(room), &found);
    return found ? text_copy(found->pw_name) : text_format("%u", user);
}

bool principal_check(struct principal principal, enum permission needed, struct error *error)
{
    if (principal.permissions & needed)
        return true;
    if (needed == PERMISSION_SUBMIT)
        return error_set(error, ERROR_DENIED,
                         "a token may not run jobs as root; start `tutti up` as another user, or "
                         "with --root-token");
    return error_set(
        error, ERROR_DENIED,
        "a token may not make this call; run it on the broker's host, without TUTTI_ADDR");
}
