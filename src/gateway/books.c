#include "gateway/books.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "os/clock.h"
#include "os/log.h"
#include "route/router.h"

enum {
    MOST_UNWRITTEN_BYTES = 8 << 20,
    PATIENCE_MS = 5, /* with a slow reader of the log, at each beat */
};

struct books *books_create(void)
{
    struct books *books = MEMORY_NEW(struct books);
    books->by_row = memory_zeroed(ROUTER_MAX_ROWS, sizeof(*books->by_row));
    pthread_mutex_init(&books->lock, NULL);
    return books;
}

void books_destroy(struct books *books)
{
    if (!books)
        return;
    ARRAY_EACH (account, &books->accounts) {
        free((*account)->consumer);
        free(*account);
    }
    ARRAY_FREE(&books->accounts);
    ARRAY_EACH (counter, &books->counters) {
        free((*counter)->model);
        free(*counter);
    }
    ARRAY_FREE(&books->counters);
    map_free(&books->accounts_by_consumer);
    buffer_free(&books->unwritten);
    buffer_free(&books->writing);
    pthread_mutex_destroy(&books->lock);
    free((void *)books->by_row);
    free(books);
}

void books_observe(struct books_histogram *histogram, int64_t us)
{
    size_t bucket = 0;
    while (bucket + 1 < BOOKS_BUCKETS && us > (int64_t)BOOKS_FIRST_BUCKET_US << bucket)
        bucket++;
    books_add(&histogram->buckets[bucket], 1);
    books_add(&histogram->sum_us, (uint64_t)us);
}

struct books_account *books_account(struct books *books, const char *consumer)
{
    pthread_mutex_lock(&books->lock);
    struct books_account *account = map_get(&books->accounts_by_consumer, slice_of(consumer));
    if (!account) {
        account = MEMORY_NEW(struct books_account);
        account->consumer = text_copy(consumer);
        map_put(&books->accounts_by_consumer, slice_of(account->consumer), account);
        ARRAY_PUSH(&books->accounts, account);
    }
    pthread_mutex_unlock(&books->lock);
    return account;
}

static struct books_counter *find_counter(const struct books_account *account, struct slice model)
{
    struct books_counter *counter = account->counters;
    while (counter && !slice_is(model, counter->model))
        counter = counter->next;
    return counter;
}

struct books_counter *books_counter(struct books *books, struct books_account *account,
                                    struct slice model)
{
    struct books_counter *counter = find_counter(account, model);
    if (counter)
        return counter;
    pthread_mutex_lock(&books->lock);
    if (!(counter = find_counter(account, model))) {
        counter = MEMORY_NEW(struct books_counter);
        *counter = (struct books_counter){account, slice_copy(model), account->counters};
        account->counters = counter;
        ARRAY_PUSH(&books->counters, counter);
    }
    pthread_mutex_unlock(&books->lock);
    return counter;
}

void books_log(struct books *books, struct slice line)
{
    pthread_mutex_lock(&books->lock);
    if (books->unwritten.size < MOST_UNWRITTEN_BYTES)
        buffer_append_slice(&books->unwritten, line);
    else
        books_add(&books->log_lines_lost, 1);
    pthread_mutex_unlock(&books->lock);
}

static int open_log(const char *path)
{
    return strcmp(path, "-") == 0
               ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
               : open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0600);
}

bool books_check_log(const char *path, struct error *error)
{
    int fd = path ? open_log(path) : -1;
    if (fd >= 0)
        close(fd);
    return !path || fd >= 0 || error_system(error, "cannot write the access log %s", path);
}

/* Takes from `lines` what is written. Standard output is shared, so it cannot be made non-blocking;
 * instead a pipe is offered no more than it must take at once, and in whole lines. */
static bool write_some(int fd, struct slice *lines)
{
    struct stat status;
    bool is_file = fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
    int64_t until_ms = clock_steady_ms() + PATIENCE_MS;
    while (lines->size && (is_file || clock_steady_ms() < until_ms) &&
           poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, PATIENCE_MS) > 0) {
        size_t size = is_file || lines->size < PIPE_BUF ? lines->size : PIPE_BUF;
        const char *end = memrchr(lines->data, '\n', size);
        ssize_t written = write(fd, lines->data, end ? (size_t)(end + 1 - lines->data) : size);
        if (written < 0)
            return errno == EAGAIN || errno == EINTR;
        *lines = slice_skip(*lines, (size_t)written);
    }
    return true;
}

void books_write_log(struct books *books, const char *path)
{
    struct buffer *writing = &books->writing;
    if (writing->size < MOST_UNWRITTEN_BYTES) {
        pthread_mutex_lock(&books->lock);
        struct buffer fresh = books->unwritten;
        books->unwritten = (struct buffer){0};
        pthread_mutex_unlock(&books->lock);
        buffer_append_slice(writing, buffer_slice(&fresh));
        buffer_free(&fresh);
    }
    struct slice rest = buffer_slice(writing);
    if (path && rest.size) {
        int fd = open_log(path);
        bool failed = fd < 0 || !write_some(fd, &rest);
        if (failed && !books->log_has_failed)
            log_error("gateway: cannot write the access log %s: %s", path, strerror(errno));
        books->log_has_failed = failed;
        for (; failed && rest.size; slice_cut(&rest, '\n'))
            books_add(&books->log_lines_lost, 1);
        if (fd >= 0)
            close(fd);
    }
    if (path && rest.size)
        buffer_consume(writing, writing->size - rest.size);
    else
        buffer_free(writing);
}
