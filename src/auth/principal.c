#include "auth/principal.h"

#include <pwd.h>
#include <stdio.h>

#include "base/text.h"

enum {
    ENTRY_BYTES = 16384
};

struct principal principal_create(const char *name, unsigned permissions, const char *way)
{
    struct principal principal = {permissions, .way = way};
    snprintf(principal.name, sizeof(principal.name), "%s", name ? name : "");
    return principal;
}

unsigned principal_permissions_of(enum token_role role)
{
    static const unsigned permissions[TOKEN_ROLE_COUNT] = {
        [TOKEN_VIEWER] = PERMISSION_READ,
        [TOKEN_USER] = PERMISSION_READ | PERMISSION_SUBMIT | PERMISSION_CANCEL,
        [TOKEN_ADMIN] =
            PERMISSION_READ | PERMISSION_SUBMIT | PERMISSION_CANCEL | PERMISSION_ADMINISTER,
        [TOKEN_AGENT] = PERMISSION_JOIN,
        [TOKEN_GATEWAY] = PERMISSION_JOIN,
    };
    return permissions[role];
}

static const char *advice(const struct principal *principal, unsigned needed)
{
    if ((needed | principal->permissions) & PERMISSION_PEER)
        return "the calls that begin with peer. are for peer clusters, which may make no others";
    if (needed & PERMISSION_SERVE)
        return "only an agent or a gateway may make this call, each for itself";
    if (principal->permissions & PERMISSION_SERVE)
        return "a host's certificate serves only its agent or gateway; use a token";
    if (principal->permissions & PERMISSION_JOIN)
        return "this token serves only to join; use one with the role viewer, user or admin";
    switch (needed) {
    case PERMISSION_JOIN:
        return "joining takes a token made with --role agent or --role gateway";
    case PERMISSION_BE_ROOT:
        return "a token may not run commands as root; make one for another account with `tutti "
               "token create`, or start the broker with --root-token";
    case PERMISSION_APPLY:
        return "that takes root's rights; run it on a broker's host, as its user and without "
               "TUTTI_ADDR, or as an admin of a broker that has --root-token";
    case PERMISSION_ADMINISTER:
        return "only an admin may do this";
    default:
        return "a viewer may only look; ask an admin for a token with the role user";
    }
}

bool principal_check(const struct principal *principal, unsigned needed, struct error *error)
{
    return principal->permissions & needed ||
           error_set(error, ERROR_DENIED, "%s", advice(principal, needed));
}

bool principal_stands_for(const struct principal *principal, const char *user)
{
    return principal->permissions & PERMISSION_ADMINISTER ||
           (principal->permissions & PERMISSION_CANCEL && user &&
            strcmp(principal->name, user) == 0);
}

char *principal_name_of_user(uid_t user)
{
    char room[ENTRY_BYTES];
    struct passwd entry;
    struct passwd *found = NULL;
    getpwuid_r(user, &entry, room, sizeof(room), &found);
    return found ? text_copy(found->pw_name) : text_format("%u", user);
}

static bool is_root(const char *user)
{
    if (strcmp(user, "root") == 0 || user[strspn(user, "0")] == '\0')
        return true;
    char room[ENTRY_BYTES];
    struct passwd entry;
    struct passwd *found = NULL;
    getpwnam_r(user, &entry, room, sizeof(room), &found);
    return found && found->pw_uid == 0;
}

bool principal_may_run_as(const struct principal *principal, const char *user, struct error *error)
{
    return principal->permissions & PERMISSION_BE_ROOT || !is_root(user) ||
           principal_check(principal, PERMISSION_BE_ROOT, error);
}
