#include <unistd.h>

#include "cli/commands.h"
#include "cli/print.h"
#include "cli/session.h"

static void print_names(struct slice changes, const char *key)
{
    struct slice rest = msgpack_items(msgpack_get(changes, key));
    for (struct slice item; msgpack_take(&rest, &item);) {
        struct slice name = msgpack_bytes(item);
        printf("%s %.*s\n", key, SLICE_ARGS(name));
    }
}

int command_apply(struct invocation *invocation, struct error *error)
{
    const char *given = invocation->operands.items[0];
    char *folder = given[0] == '/' ? NULL : getcwd(NULL, 0);
    struct buffer path = {0}, params = {0}, changes = {0};
    buffer_printf(&path, "%s%s%s", folder ? folder : "", folder ? "/" : "", given);
    msgpack_put_string(msgpack_field(msgpack_begin_map(&params), "path"), buffer_slice(&path));
    bool ok =
        session_call_once(invocation, "config.apply", buffer_slice(&params), NULL, &changes, error);
    if (ok && invocation->json) {
        print_json(buffer_slice(&changes));
    } else if (ok) {
        struct slice rest = msgpack_items(msgpack_get(buffer_slice(&changes), "warnings"));
        for (struct slice item; msgpack_take(&rest, &item);) {
            struct slice warning = msgpack_bytes(item);
            print_notice("%.*s", SLICE_ARGS(warning));
        }
        print_names(buffer_slice(&changes), "added");
        print_names(buffer_slice(&changes), "draining");
        print_names(buffer_slice(&changes), "removed");
        printf("%s is in force\n", given);
    }
    buffer_free(&changes);
    buffer_free(&params);
    buffer_free(&path);
    free(folder);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}
