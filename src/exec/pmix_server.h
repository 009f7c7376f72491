/* The PMIx server of one MPI program on one host: a process that runs libpmix for the ranks there,
 * and is to each of their shims a PMI-1 client. It is one for the host, since libpmix shares what
 * ranks need for shared memory only among its own clients. It runs as the job's user,
 * belongs to no member, and ends with the last of its clients.
 *
 * Its standard input is {namespace, size, ranks, library, scratch}, and descriptor 3 listens for
 * the shims (exec/pmix_door.h). */
#pragma once

#define PMIX_SERVER_COMMAND "pmix-server"
#define PMIX_SERVER_NAME "tutti"

/* Its whole life. It returns 0, or an errno if it was not started as above. */
int pmix_server_main(void);
