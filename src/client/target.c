/* Which broker the environment names. */
#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"
#include "client/client.h"

char *client_state_dir(const char *given, struct error *error)
{
    static const char *const sources[][2] = {
        {"TUTTI_STATE", ""}, {"XDG_STATE_HOME", "/tutti"}, {"HOME", "/.local/state/tutti"}};
    if (given)
        return text_copy(given);
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        const char *value = getenv(sources[i][0]);
        if (value && value[0])
            return text_format("%s%s", value, sources[i][1]);
    }
    error_invalid(error, "HOME is not set, so give a state folder with --state or TUTTI_STATE");
    return NULL;
}

bool client_complete_target(struct client_target *target, char **state_dir, struct error *error)
{
    const char *address = getenv("TUTTI_ADDR");
    if (!target->address && !target->state_dir && address && address[0])
        target->address = address;
    if (target->address && !target->token)
        target->token = getenv("TUTTI_TOKEN");
    *state_dir = target->address ? NULL : client_state_dir(target->state_dir, error);
    target->state_dir = *state_dir;
    return target->address || target->state_dir;
}
