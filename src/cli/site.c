#include "cli/site.h"

#include <sys/stat.h>

#include "cli/commands.h"
#include "cli/print.h"
#include "os/file.h"
#include "wire/msgpack.h"

static bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static const struct config_files files = {file_read, is_folder};

static struct config *blame_input(struct config *config, struct error *error)
{
    if (!config)
        error->code = ERROR_INVALID;
    return config;
}

struct config *site_read(const char *path, enum config_use use, struct error *error)
{
    return blame_input(config_read(path, use, &files, error), error);
}

struct config *site_read_text(const char *path, struct slice text, struct error *error)
{
    return blame_input(config_read_text(path, text, CONFIG_LIVE, &files, error), error);
}

int command_validate(struct invocation *invocation, struct error *error)
{
    struct config *config = site_read(invocation->operands.items[0], CONFIG_SCENARIO, error);
    if (!config)
        return COMMAND_FAILED;
    if (invocation->json) {
        struct buffer verdict = {0};
        struct msgpack_open map = msgpack_begin_map(&verdict);
        msgpack_put_bool(msgpack_field(map, "valid"), true);
        struct msgpack_open warnings = msgpack_begin_array(msgpack_field(map, "warnings"));
        ARRAY_EACH (warning, &config->warnings)
            msgpack_put_text(msgpack_item(warnings), *warning);
        print_json(buffer_slice(&verdict));
        buffer_free(&verdict);
    } else {
        ARRAY_EACH (warning, &config->warnings)
            print_notice("%s", *warning);
        printf("%s is valid\n", invocation->operands.items[0]);
    }
    config_destroy(config);
    return EXIT_SUCCESS;
}
