#include "cli/commands.h"

const struct command backup_commands[] = {{NULL}};
