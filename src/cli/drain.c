#include "cli/commands.h"

const struct command drain_commands[] = {{NULL}};
