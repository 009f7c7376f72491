/* Starts a member's command, as a child of the shim and the leader of a new process group. */
#pragma once

#include <sys/types.h>

#include "exec/pmi.h"
#include "schedule/report.h"

/* `order` is the shim's input. The command's stdout and stderr are `outputs`, and its stdin is
 * empty. If it could not be started, returns -1 and fills the report. */
pid_t command_start(struct slice order, const char *claim_path, const int outputs[2],
                    const struct pmi *pmi, struct member_report *report);
