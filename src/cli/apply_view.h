/* The report on a change of configuration (broker/proposal.h), for people. */
#pragma once

#include "base/slice.h"

void apply_view_print(struct slice report);
