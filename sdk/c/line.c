#include "line.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "os/clock.h"

enum {
    TICK_MS = 1,
    TICKS_BEFORE_DOZING = 20,
};

bool line_init(struct line *line, struct error *error)
{
    *line = (struct line){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                          .bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                          .ending = eventfd(0, EFD_CLOEXEC)};
    return (line->bell >= 0 && line->ending >= 0) || error_system(error, "cannot make an eventfd");
}

/* The program's signals are left to its own threads. */
bool line_start(struct line *line, void *(*tend)(void *), void *context, struct error *error)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    errno = pthread_create(&line->thread, NULL, tend, context);
    line->has_thread = !errno || error_system(error, "cannot start a thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return line->has_thread;
}

void line_free(struct line *line)
{
    if (line->has_thread) {
        pthread_mutex_lock(&line->lock);
        line->is_ending = true;
        eventfd_write(line->ending, 1);
        pthread_mutex_unlock(&line->lock);
        pthread_join(line->thread, NULL);
    }
    line_lose(line, &line->loss);
    client_close(&line->client);
    close(line->bell);
    close(line->ending);
}

void line_connect(struct line *line, struct client *client)
{
    while (line->is_watched)
        pthread_cond_wait(&line->news, &line->lock);
    client_close(&line->client);
    line->client = *client;
    *client = (struct client){0};
    line->is_up = true;
    line->is_refused = false;
    pthread_cond_broadcast(&line->news);
}

/* Another thread may be polling it, so it is shut rather than closed. */
void line_lose(struct line *line, const struct error *why)
{
    if (!line->is_up)
        return;
    line->is_up = false;
    line->loss = *why;
    shutdown(line->client.fd, SHUT_RDWR);
    line_rouse(line);
    pthread_cond_broadcast(&line->news);
}

void line_say(struct line *line, const char *method)
{
    frame_end_message(frame_begin_message(&line->client.output, method));
}

void line_flush(struct line *line)
{
    struct buffer *output = &line->client.output;
    if (!output->size)
        return;
    if (line->is_up)
        client_flush(&line->client);
    else
        output->size = 0;
    if (output->size)
        line_rouse(line);
}

void line_drain(struct line *line, size_t most_bytes)
{
    for (line_flush(line); line->client.output.size > most_bytes; line_flush(line)) {
        struct pollfd polled = {line->client.fd, POLLOUT};
        pthread_mutex_unlock(&line->lock);
        poll(&polled, 1, -1);
        pthread_mutex_lock(&line->lock);
    }
}

int64_t line_deadline(int timeout_ms)
{
    return timeout_ms < 0 ? INT64_MAX : timeout_ms ? clock_steady_ms() + timeout_ms : 0;
}

static int left_ms(int64_t deadline_ms)
{
    if (deadline_ms == INT64_MAX)
        return -1;
    int64_t left = deadline_ms - clock_steady_ms();
    return left > 0 ? (int)left : 0;
}

static bool await_news(struct line *line, int64_t deadline_ms)
{
    if (deadline_ms == INT64_MAX)
        return !pthread_cond_wait(&line->news, &line->lock);
    struct timespec deadline = {deadline_ms / 1000, deadline_ms % 1000 * 1000000};
    return left_ms(deadline_ms) &&
           !pthread_cond_clockwait(&line->news, &line->lock, CLOCK_MONOTONIC, &deadline);
}

bool line_wait(struct line *line, int64_t deadline_ms)
{
    struct client *client = &line->client;
    line_flush(line);
    if (line->is_watched || !line->is_up)
        return await_news(line, deadline_ms);
    struct pollfd polled = {client->fd, client->output.size ? POLLIN | POLLOUT : POLLIN};
    line->is_watched = true;
    pthread_mutex_unlock(&line->lock);
    int count = poll(&polled, 1, left_ms(deadline_ms));
    pthread_mutex_lock(&line->lock);
    line->is_watched = false;
    pthread_cond_broadcast(&line->news);
    struct error ignored; /* it speaks of a broker */
    if (polled.revents & ~POLLOUT && !client_receive(client, &ignored))
        line_lose(line, &(struct error){ERROR_UNAVAILABLE, "the dispatcher was lost"});
    return count != 0;
}

bool line_take(struct line *line, struct slice *method, struct slice *params)
{
    struct frame frame;
    enum frame_status status =
        line->is_refused ? FRAME_PARTIAL : client_take_frame(&line->client, &frame);
    if (status == FRAME_PARTIAL)
        return false;
    if (status == FRAME_COMPLETE && frame.type == FRAME_CALL &&
        frame_read_call(frame.payload, method, params))
        return true;
    struct error why = {ERROR_FAILED, "the dispatcher sent a malformed frame"};
    if (status == FRAME_COMPLETE && frame.type == FRAME_FAIL)
        frame_read_fail(frame.payload, &why);
    line_lose(line, &why);
    line->loss = why;
    line->is_refused = true;
    return false;
}

bool line_rest(struct line *line, bool is_busy)
{
    line_flush(line);
    line->idle_ticks = is_busy ? 0 : line->idle_ticks + 1;
    line->is_dozing = line->idle_ticks > TICKS_BEFORE_DOZING;
    struct pollfd polled[] = {{line->bell, POLLIN},
                              {line->ending, POLLIN},
                              {line->client.output.size ? line->client.fd : -1, POLLOUT}};
    int timeout_ms = line->is_dozing ? -1 : TICK_MS;
    pthread_mutex_unlock(&line->lock);
    poll(polled, 3, timeout_ms);
    if (polled[0].revents)
        eventfd_read(line->bell, &(eventfd_t){0});
    pthread_mutex_lock(&line->lock);
    line->is_dozing = false;
    return !line->is_ending;
}

void line_rouse(struct line *line)
{
    line->idle_ticks = 0;
    if (line->is_dozing)
        eventfd_write(line->bell, 1);
    line->is_dozing = false;
}
