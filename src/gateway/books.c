#include "gateway/books.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/text.h"
#include "os/file.h"
#include "os/log.h"
#include "route/router.h"

enum {
    MOST_UNWRITTEN_BYTES = 16 << 20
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
    map_free(&books->accounts_by_consumer);
    buffer_free(&books->unwritten);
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

void books_log(struct books *books, struct slice line)
{
    pthread_mutex_lock(&books->lock);
    if (books->unwritten.size < MOST_UNWRITTEN_BYTES)
        buffer_append_slice(&books->unwritten, line);
    else
        books_add(&books->log_lines_lost, 1);
    pthread_mutex_unlock(&books->lock);
}

static bool append_to(const char *path, struct slice lines)
{
    if (strcmp(path, "-") == 0)
        return file_write_all(STDOUT_FILENO, lines);
    int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0600);
    bool ok = fd >= 0 && file_write_all(fd, lines);
    int cause = errno;
    if (fd >= 0)
        close(fd);
    errno = cause;
    return ok;
}

bool books_check_log(const char *path, struct error *error)
{
    return !path || append_to(path, (struct slice){0}) ||
           error_system(error, "cannot write the access log %s", path);
}

void books_write_log(struct books *books, const char *path)
{
    pthread_mutex_lock(&books->lock);
    struct buffer lines = books->unwritten;
    books->unwritten = (struct buffer){0};
    pthread_mutex_unlock(&books->lock);
    if (path && lines.size) {
        bool failed = !append_to(path, buffer_slice(&lines));
        if (failed && !books->log_has_failed)
            log_error("gateway: cannot write the access log %s: %s", path, strerror(errno));
        books->log_has_failed = failed;
        for (size_t i = 0; failed && i < lines.size; i++)
            books_add(&books->log_lines_lost, lines.data[i] == '\n');
    }
    buffer_free(&lines);
}
