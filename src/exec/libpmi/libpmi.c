/* The client's side of PMI-1, for Open MPI 4, which does not speak the protocol but will load a
 * library that does. It runs inside users' programs, so it uses only libc. These are the calls that
 * Open MPI's `flux` component makes; Flux's RFC 13 defines them. */
#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "exec/pmi_link.h"

enum {
    PMI_SUCCESS = 0,
    PMI_FAIL = -1,
};

/* The interface has no handle to keep this in. */
static bool is_initialized; /* NOLINT(cppcoreguidelines-avoid-non-const-global-variables) */

static const char *text_from(const char *variable)
{
    const char *text = getenv(variable);
    return text ? text : "";
}

static int number_from(const char *variable, int *number)
{
    char *end;
    const char *text = text_from(variable);
    *number = (int)strtol(text, &end, 10);
    return end > text ? PMI_SUCCESS : PMI_FAIL;
}

static bool send_all(int fd, const char *bytes, size_t size)
{
    while (size) {
        ssize_t sent = send(fd, bytes, size, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return false;
        bytes += sent > 0 ? sent : 0;
        size -= sent > 0 ? (size_t)sent : 0;
    }
    return true;
}

static bool receive_line(int fd, char line[PMI_MAX_LINE_BYTES])
{
    size_t size = 0;
    while (!size || line[size - 1] != '\n') {
        ssize_t got = recv(fd, line + size, PMI_MAX_LINE_BYTES - size, 0);
        if (got == 0 || (got < 0 && errno != EINTR))
            return false;
        size += got > 0 ? (size_t)got : 0;
    }
    line[size - 1] = '\0';
    return true;
}

/* Sends a request. With `out`, copies the reply's last field, which begins with `field`, to there.
 */
__attribute__((format(printf, 4, 5))) static int call(const char *field, char *out, int room,
                                                      const char *format, ...)
{
    char line[PMI_MAX_LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    int fd;
    if (number_from("PMI_FD", &fd) != PMI_SUCCESS || (size_t)size >= sizeof(line) ||
        !send_all(fd, line, (size_t)size) || !receive_line(fd, line))
        return PMI_FAIL;
    const char *status = strstr(line, " rc=");
    if (!status || status[strlen(" rc=")] != '0')
        return PMI_FAIL;
    const char *found = out ? strstr(line, field) : NULL;
    bool fits = found && snprintf(out, (size_t)room, "%s", found + strlen(field)) < room;
    return !out || fits ? PMI_SUCCESS : PMI_FAIL;
}

static int give(int *out, int number)
{
    *out = number;
    return PMI_SUCCESS;
}

int PMI_Init(int *spawned)
{
    int status = call(NULL, NULL, 0, "cmd=init pmi_version=1 pmi_subversion=1\n");
    is_initialized = status == PMI_SUCCESS;
    *spawned = 0;
    return status;
}

int PMI_Initialized(int *initialized)
{
    return give(initialized, is_initialized);
}

int PMI_Finalize(void)
{
    is_initialized = false;
    return call(NULL, NULL, 0, "cmd=finalize\n");
}

int PMI_Abort(int exit_code, const char *message)
{
    (void)message; /* Open MPI has printed its own, and passes "N/A" */
    call(NULL, NULL, 0, "cmd=abort exitcode=%d\n", exit_code);
    _exit(exit_code);
}

int PMI_Get_size(int *size)
{
    return number_from("PMI_SIZE", size);
}

int PMI_Get_universe_size(int *size)
{
    return number_from("PMI_SIZE", size);
}

int PMI_Get_rank(int *rank)
{
    return number_from("PMI_RANK", rank);
}

int PMI_Get_appnum(int *appnum)
{
    return give(appnum, 0);
}

int PMI_Get_clique_size(int *size)
{
    return number_from("MPI_LOCALNRANKS", size);
}

int PMI_Get_clique_ranks(int *ranks, int count)
{
    const char *rest = text_from("TUTTI_LOCAL_RANKS");
    for (int i = 0; i < count; i++) {
        char *end;
        ranks[i] = (int)strtol(rest, &end, 10);
        if (end == rest)
            return PMI_FAIL;
        rest = end + (*end == ',');
    }
    return PMI_SUCCESS;
}

int PMI_Barrier(void)
{
    return call(NULL, NULL, 0, "cmd=barrier_in\n");
}

int PMI_KVS_Get_my_name(char *name, int room)
{
    return call(" kvsname=", name, room, "cmd=get_my_kvsname\n");
}

int PMI_KVS_Get_name_length_max(int *length)
{
    return give(length, PMI_MAX_NAME_BYTES);
}

int PMI_KVS_Get_key_length_max(int *length)
{
    return give(length, PMI_MAX_KEY_BYTES);
}

int PMI_KVS_Get_value_length_max(int *length)
{
    return give(length, PMI_MAX_VALUE_BYTES);
}

int PMI_KVS_Put(const char *name, const char *key, const char *value)
{
    return call(NULL, NULL, 0, "cmd=put kvsname=%s key=%s value=%s\n", name, key, value);
}

/* Each put has already reached the hub. */
int PMI_KVS_Commit(const char *name)
{
    (void)name;
    return PMI_SUCCESS;
}

int PMI_KVS_Get(const char *name, const char *key, char *value, int room)
{
    return call(" value=", value, room, "cmd=get kvsname=%s key=%s\n", name, key);
}
