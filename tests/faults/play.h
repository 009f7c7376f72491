/* One run: a storm of work and mishaps, a calm in which the work must finish, and an inspection. */
#pragma once

#include "world.h"

/* Leaves its tallies and digest in the world. */
void play(uint64_t seed, int64_t crash_point, bool is_shown);
