/* What Open MPI 4 needs. It looks for other ranks only under a launcher that it knows, so it is
 * told that this is Flux. Its `flux` component crashes its mpirun, and so is ranked below PMIx.
 *
 * OMPI_MCA_pmix=flux chooses that component all the same, for a build whose PMIx cannot be loaded.
 * It loads a library that speaks PMI-1. The executable carries one, from exec/libpmi/. */
#pragma once

#include "exec/cell.h"
#include "exec/pmi_gang.h"

/* A descriptor of a copy of that library in memory, closed on exec; or -1. */
int open_mpi_open_library(void);

/* For FLUX_JOB_ID. Open MPI names its files after it. */
uint32_t open_mpi_job_number(const struct pmi_gang *gang);

/* Removes the shared memory and the empty folders that a rank leaves if it does not finalize. */
void open_mpi_clear_up(const struct pmi_gang *gang, const struct cell *cell);
