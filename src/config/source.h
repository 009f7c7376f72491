/* Where a running role gets another configuration from. */
#pragma once

#include "config/config.h"

struct config_source {
    /* Reads a file's text as the first was read, and refuses it unless config_check_change()
     * passes. A NULL path gives the defaults. It may be called from any thread. */
    struct config *(*read)(void *context, const char *path, struct slice text, struct error *error);
    void *context;
};
