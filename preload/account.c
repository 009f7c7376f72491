#include "account.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    MOST_PROCESSES = 256
};

struct sheet {
    struct slice_terms terms;
    int64_t entries[MOST_PROCESSES];
};

static struct {
    pthread_mutex_t mutex;
    pid_t pid; /* that the rest is for, since a fork inherits no lock */
    int fd;    /* or -1 */
    ino_t inode;
    dev_t device;
    int entry;
    int64_t own_bytes;
    char path[PATH_MAX];
} account = {PTHREAD_MUTEX_INITIALIZER};

/* What pthread_atfork() stands for, which is not in the shared libc. */
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
__attribute__((weak)) int __register_atfork(void (*before)(void), void (*parent)(void),
                                            void (*child)(void), void *library);

static off_t offset_of(int entry)
{
    return (off_t)(sizeof(struct slice_terms) + sizeof(int64_t) * (size_t)entry);
}

static bool lock(int command, short type, off_t offset)
{
    struct flock range = {.l_type = type, .l_start = offset, .l_len = 1};
    while (fcntl(account.fd, command, &range) != 0) {
        if (errno != EINTR)
            return false;
    }
    return command != F_GETLK || range.l_type == F_UNLCK;
}

static bool write_own(void)
{
    return pwrite(account.fd, &account.own_bytes, sizeof(int64_t), offset_of(account.entry)) ==
           sizeof(int64_t);
}

static bool take_entry(void)
{
    if (!lock(F_SETLKW, F_WRLCK, 0))
        return false;
    account.entry = 0;
    while (account.entry < MOST_PROCESSES && !lock(F_SETLK, F_WRLCK, offset_of(account.entry)))
        account.entry++;
    return account.entry < MOST_PROCESSES && write_own();
}

static void unlock_in_child(void)
{
    account.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

/* It is found beside the library, so a program that clears its environment cannot lose it. */
static void prepare(void)
{
    Dl_info self = {0};
    const char *slash = dladdr(&account, &self) ? strrchr(self.dli_fname, '/') : NULL;
    snprintf(account.path, sizeof(account.path), "%.*s" SLICE_ACCOUNT_NAME,
             slash ? (int)(slash + 1 - self.dli_fname) : 0, slash ? self.dli_fname : "");
    if (__register_atfork)
        __register_atfork(NULL, NULL, unlock_in_child, NULL);
}

/* glibc has exported fstat() only since 2.33. */
static struct stat status_of(int fd)
{
    struct stat status = {0};
    syscall(SYS_fstat, fd, &status);
    return status;
}

/* A program may close every descriptor, and then be given the number for a file of its own. */
static bool was_closed(void)
{
    struct stat status = status_of(account.fd);
    return account.fd >= 0 && (status.st_ino != account.inode || status.st_dev != account.device);
}

static void open_account(void)
{
    account.own_bytes = account.pid == getpid() ? account.own_bytes : 0;
    account.pid = getpid();
    account.fd = open(account.path, O_RDWR | O_CLOEXEC);
    if (account.fd >= 0 && take_entry()) {
        struct stat status = status_of(account.fd);
        account.inode = status.st_ino;
        account.device = status.st_dev;
        return;
    }
    dprintf(STDERR_FILENO, "tutti: this process gets no GPU memory, since it cannot use %s: %s\n",
            account.path, strerror(errno));
    if (account.fd >= 0)
        close(account.fd);
    account.fd = -1;
}

struct balance account_begin(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
    pthread_mutex_lock(&account.mutex);
    if (account.pid != getpid() || was_closed())
        open_account();
    struct sheet sheet = {0};
    if (account.fd < 0 || !lock(F_SETLKW, F_WRLCK, 0) ||
        pread(account.fd, &sheet, sizeof(sheet), 0) < 0)
        return (struct balance){0};
    struct balance balance = {sheet.terms, account.own_bytes};
    for (int entry = 0; entry < MOST_PROCESSES; entry++) {
        /* A process never finds its own lock in the way. */
        if (sheet.entries[entry] && !lock(F_GETLK, F_WRLCK, offset_of(entry)))
            balance.used_bytes += sheet.entries[entry];
    }
    return balance;
}

void account_end(int64_t change_bytes)
{
    account.own_bytes += change_bytes;
    if (account.fd >= 0) {
        if (change_bytes)
            write_own();
        lock(F_SETLK, F_UNLCK, 0);
    }
    pthread_mutex_unlock(&account.mutex);
}

struct balance account_add(int64_t change_bytes)
{
    struct balance balance = account_begin();
    account_end(change_bytes);
    balance.used_bytes += change_bytes;
    return balance;
}
