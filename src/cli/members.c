#include "cli/commands.h"

const struct command member_commands[] = {{NULL}};
