/* The signals that a job may ask to be stopped with. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/slice.h"

/* "USR1", "sigusr1" or "10". */
bool signals_parse(struct slice text, int64_t *number, struct error *error);

/* "SIGUSR1", or NULL for a number without a name here. */
const char *signals_name(int64_t number);
