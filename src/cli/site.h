/* Reading a configuration from the real file system. */
#pragma once

#include "config/config.h"

struct config *site_read(const char *path, enum config_use use, struct error *error);

/* The same for a live configuration whose text is at hand. */
struct config *site_read_text(const char *path, struct slice text, struct error *error);

/* The same for a configuration or a scenario. */
struct config *site_read_either(const char *path, struct slice text, struct error *error);
