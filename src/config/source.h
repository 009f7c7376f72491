/* Where a running role gets another configuration from. */
#pragma once

#include "config/config.h"

struct config_source {
    /* Reads the file as the first was read, and refuses it unless config_check_change() passes. It
     * may be called from any thread. */
    struct config *(*read)(void *context, const char *path, struct error *error);
    void *context;
};
