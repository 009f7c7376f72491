#include "operator/pod_user.h"

#include <grp.h>
#include <pwd.h>

#include "base/units.h"

enum {
    ENTRY_BYTES = 16384,
    USUAL_GROUPS = 64,
};

static void take_account(struct pod_user *user, const struct passwd *entry)
{
    user->id = entry->pw_uid;
    user->group = entry->pw_gid;
    for (int count = USUAL_GROUPS, found = -1; found < 0;) {
        ARRAY_RESERVE(&user->groups, (size_t)count);
        found = getgrouplist(entry->pw_name, entry->pw_gid, user->groups.items, &count);
        user->groups.count = found < 0 ? 0 : (size_t)found;
    }
}

bool pod_user_find(struct pod_user *user, const char *name, struct error *error)
{
    char room[ENTRY_BYTES];
    struct passwd entry, *found = NULL;
    *user = (struct pod_user){0};
    getpwnam_r(name, &entry, room, sizeof(room), &found);
    if (!found && !units_parse_integer(slice_of(name), 0, INT32_MAX, &user->id, error))
        return error_invalid(error, "the broker's host has no account '%s', to use the volume as",
                             name);
    user->group = user->id;
    if (!found)
        getpwuid_r((uid_t)user->id, &entry, room, sizeof(room), &found);
    if (found)
        take_account(user, found);
    return true;
}
