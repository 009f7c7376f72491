#include "exec/account.h"

#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"

enum {
    USUAL_GROUPS = 64
};

static void find_groups(struct account *account)
{
    for (int count = USUAL_GROUPS, found = -1; found < 0;) {
        ARRAY_RESERVE(&account->groups, (size_t)count);
        found = getgrouplist(account->name, account->gid, account->groups.items, &count);
        account->groups.count = found < 0 ? 0 : (size_t)found;
    }
}

bool account_find(struct account *account, struct slice user, struct error *error)
{
    *account = (struct account){.name = slice_copy(user)};
    int64_t number = -1;
    const struct passwd *entry = user.size ? getpwnam(account->name) : NULL;
    if (!entry && units_parse_integer(user, 0, UINT32_MAX - 1, &number, error))
        entry = getpwuid((uid_t)number);
    /* In a container, the agent's own user often has no entry. */
    if (!entry && number != geteuid())
        return error_set(error, ERROR_FAILED,
                         "could not run as '%s': its host has no such account; add it there",
                         TEXT_SHOWN(user));
    account->uid = entry ? entry->pw_uid : geteuid();
    account->gid = entry ? entry->pw_gid : getegid();
    account->home = text_copy(entry && entry->pw_dir[0] ? entry->pw_dir : "/");
    account->shell = text_copy(entry && entry->pw_shell[0] ? entry->pw_shell : "/bin/sh");
    if (entry) {
        free(account->name);
        account->name = text_copy(entry->pw_name);
    }
    /* The broker guards that name, and cannot know what else is root here. */
    if (entry && account->uid == 0 && !slice_is(user, "root"))
        return error_set(error, ERROR_DENIED,
                         "could not run as '%s', which on its host is another name for root",
                         TEXT_SHOWN(user));
    account->is_ours = account->uid == geteuid();
    if (!account->is_ours && geteuid() != 0)
        return error_set(error, ERROR_DENIED,
                         "could not run as '%s': its host's agent runs as user %u, and needs root "
                         "to run others' jobs",
                         TEXT_SHOWN(user), geteuid());
    if (!account->is_ours)
        find_groups(account);
    return true;
}

void account_free(struct account *account)
{
    ARRAY_FREE(&account->groups);
    free(account->name);
    free(account->home);
    free(account->shell);
}

bool account_become(const struct account *account, struct error *error)
{
    return account->is_ours ||
           (setgroups(account->groups.count, account->groups.items) == 0 &&
            setresgid(account->gid, account->gid, account->gid) == 0 &&
            setresuid(account->uid, account->uid, account->uid) == 0) ||
           error_system(error, "could not run as '%s'", account->name);
}
