/* A plan, for people. */
#pragma once

#include "base/slice.h"

void plan_view_print(struct slice plan);
