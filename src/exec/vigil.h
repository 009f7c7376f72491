/* The middle of a shim's life: it starts the member's command, and until every process has gone it
 * copies the output, obeys the agent, keeps the time limit, and serves MPI and the hatch. */
#pragma once

#include "exec/cell.h"
#include "exec/member_log.h"

/* Preconditions: the cell is built, and every signal is blocked. */
struct member_report vigil_keep(const struct cell *cell, struct log_writer *log,
                                int64_t contact_ms);
