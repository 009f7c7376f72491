/* Printing a run of the simulator that has ended. */
#pragma once

#include "sim/summary.h"

void sim_view_print(struct sim *sim, const struct sim_summary *summary);
void sim_view_print_json(struct sim *sim, const struct sim_summary *summary);
