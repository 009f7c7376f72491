#include "exec/open_mpi.h"

#include <glob.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "os/file.h"
#include "wire/msgpack.h"

enum {
    CLEAR_UP_MS = 2000,
    SESSION_DEPTH = 4, /* ompi.HOST.USER/jf.HIGH/LOW/RANK */
};

__asm__(".pushsection .rodata\n"
        "pmi_library_start: .incbin \"" TUTTI_PMI_LIBRARY "\"\n"
        "pmi_library_end:\n"
        ".popsection");
__attribute__((visibility("hidden"))) extern const char pmi_library_start[], pmi_library_end[];

int open_mpi_open_library(void)
{
    struct slice library = {pmi_library_start, (size_t)(pmi_library_end - pmi_library_start)};
    int fd = memfd_create("libpmi.so", MFD_CLOEXEC);
    if (fd >= 0 && !file_write_all(fd, library)) {
        close(fd);
        return -1;
    }
    return fd;
}

/* The secret can spare these few bits, and hashing would have every gang wait for OpenSSL to start.
 * Open MPI keeps bit 15 for itself. */
uint32_t open_mpi_job_number(const struct pmi_gang *gang)
{
    char digits[9];
    snprintf(digits, sizeof(digits), "%.8s", gang->secret.text);
    return (uint32_t)strtoul(digits, NULL, 16) & 0x7fff7fff;
}

/* Takes over the pattern. After each match, so many of the folders above it go too, if empty. */
static void remove_matches(char *pattern, int parents)
{
    glob_t found = {0};
    glob(pattern, GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char *path = found.gl_pathv[i];
        for (int up = 0; remove(path) == 0 && up < parents; up++)
            *strrchr(path, '/') = '\0';
    }
    globfree(&found);
    free(pattern);
}

static void remove_files(const struct pmi_gang *gang, struct slice launch)
{
    uint32_t number = open_mpi_job_number(gang);
    struct slice position = msgpack_get_bytes(msgpack_get(launch, "variables"), "MPI_LOCALRANKID");
    remove_matches(text_format("/dev/shm/vader_segment.*.%u.%" PRIx32 ".%.*s", getuid(), number,
                               SLICE_ARGS(position)),
                   0);
    struct slice folder = pmi_gang_scratch(launch);
    remove_matches(text_format("%.*s/ompi.*.%u/jf.%" PRIu32 "/%" PRIu32 "/%" PRId64,
                               SLICE_ARGS(folder), getuid(), number >> 16, number & 0xffff,
                               gang->rank),
                   SESSION_DEPTH - 1);
}

/* The paths are the user's to choose, so they are removed as the user; who may suspend that. */
void open_mpi_clear_up(const struct pmi_gang *gang, const struct cell *cell)
{
    pid_t pid = fork();
    if (pid == 0) {
        struct error ignored;
        if (account_become(&cell->account, &ignored))
            remove_files(gang, cell->launch);
        _exit(0);
    }
    if (pid < 0)
        return;
    int pidfd = process_open(pid);
    poll(&(struct pollfd){pidfd, POLLIN}, 1, CLEAR_UP_MS);
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    close(pidfd);
}
