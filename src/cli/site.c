#include "cli/site.h"

#include <sys/stat.h>

#include "os/file.h"
#include "sense/machine_file.h"

static bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static const struct config_files files = {file_read, is_folder, machine_file_describe};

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

struct config *site_read_either(const char *path, struct slice text, struct error *error)
{
    return blame_input(config_read_text(path, text, CONFIG_SCENARIO, &files, error), error);
}
