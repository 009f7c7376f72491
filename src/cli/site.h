/* Reading a configuration from the real file system. */
#pragma once

#include "config/config.h"

struct config *site_read(const char *path, enum config_use use, struct error *error);
