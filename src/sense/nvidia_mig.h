/* The instances of a card that is in MIG mode. The mode itself is never changed. */
#pragma once

#include "base/error.h"
#include "sense/nvidia_gpu.h"

/* Adds a value to the card's part, which must be the current one, and then a part for each
 * instance. */
void nvidia_mig_look(const struct nvidia_gpu *gpu, struct sample *sample);

/* Replaces a card's instances: with each of those profiles that fits, in order, and then with as
 * many more of them as do. The names have spaces between. It refuses a card that has a process. It
 * blocks. */
bool nvidia_mig_repartition(const char *uuid, struct slice profiles, struct error *error);
