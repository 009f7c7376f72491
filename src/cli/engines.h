/* The commands that start other systems' servers. */
#pragma once

#include "cli/commands.h"

command_fn command_spark;   /* spark.c */
command_fn command_jupyter; /* jupyter.c */

extern const struct own_flag spark_flags[], jupyter_flags[];
