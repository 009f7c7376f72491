/* What Open MPI 4 needs beyond PMI-1. It does not speak the protocol, but when it takes itself to
 * be under Flux it loads a library that does. The executable carries one, from exec/libpmi/. */
#pragma once

#include "exec/pmi_gang.h"

/* A descriptor of a copy of that library in memory, closed on exec; or -1. */
int open_mpi_open_library(void);

/* For FLUX_JOB_ID. Open MPI names its files after it. */
uint32_t open_mpi_job_number(const struct pmi_gang *gang);

/* Removes the shared memory and the empty folders that a rank leaves if it does not finalize. */
void open_mpi_clear_up(const struct pmi_gang *gang, struct slice launch);
