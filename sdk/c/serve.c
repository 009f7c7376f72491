/* An instance from start to end, and the thread that speaks for it while a handler runs. */
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/text.h"
#include "client/locator.h"
#include "instance.h"
#include "os/clock.h"

enum {
    /* Tasks that were sent ahead wait no longer than this behind a slow one. */
    YIELD_AFTER_US = 20000,
};

/* A signal's handler can reach nothing else. */
static struct {
    atomic_int process;
    atomic_int bell;
    atomic_bool has_come;
} stop;

static void die_of_sigterm(void)
{
    signal(SIGTERM, SIG_DFL);
    kill(getpid(), SIGTERM);
}

/* A forked child inherits this, and should end as usual. */
static void on_sigterm(int number)
{
    (void)number;
    if (getpid() != stop.process) {
        die_of_sigterm();
        return;
    }
    stop.has_come = true;
    eventfd_write(stop.bell, 1);
}

static bool catch_sigterm(int bell)
{
    struct sigaction action;
    sigaction(SIGTERM, NULL, &action);
    if (action.sa_handler != SIG_DFL)
        return false;
    stop.process = getpid();
    stop.bell = bell;
    action = (struct sigaction){.sa_handler = on_sigterm, .sa_flags = SA_RESTART};
    return !sigaction(SIGTERM, &action, NULL);
}

/* A task is not worth finishing if its result can go nowhere. */
static void take_stop(struct tutti_instance *instance)
{
    struct pollfd polled = {instance->line.client.fd, POLLRDHUP};
    if (instance->task && poll(&polled, 1, 0) > 0)
        die_of_sigterm();
    if (!instance->has_quit)
        line_say(&instance->line, "quit");
    instance->has_quit = true;
}

static void *tend(void *context)
{
    struct tutti_instance *instance = context;
    pthread_mutex_lock(&instance->line.lock);
    do {
        phases_report(instance);
        if (stop.has_come)
            take_stop(instance);
        const struct run *task = instance->task;
        if (task && !task->is_taken_back && clock_steady_us() - task->began_us >= YIELD_AFTER_US)
            phases_give_back(instance, false);
    } while (line_rest(&instance->line,
                       stop.has_come || (instance->task && !instance->task->is_taken_back)));
    pthread_mutex_unlock(&instance->line.lock);
    return NULL;
}

static bool enlist(struct line *line, struct error *error)
{
    const char *text = getenv(LOCATOR_VARIABLE), *job = getenv("TUTTI_JOB"),
               *attempt = getenv("TUTTI_ATTEMPT");
    if (!text || !job || !attempt)
        return error_invalid(error, "this program is a service; start it with `tutti deploy`");
    struct locator locator;
    struct client client = {.interrupt_fd = -1};
    char *name = text_format("%s.%s", job, attempt);
    bool ok = locator_parse(slice_of(text), &locator, error) &&
              locator_connect(&locator, "instance", name, &client, error);
    free(name);
    pthread_mutex_lock(&line->lock);
    if (ok)
        line_connect(line, &client);
    pthread_mutex_unlock(&line->lock);
    return ok;
}

static bool work(struct tutti_instance *instance, struct error *error)
{
    struct line *line = &instance->line;
    pthread_mutex_lock(&line->lock);
    for (struct slice method, params; !instance->is_destroyed;) {
        if (line_take(line, &method, &params))
            phases_hear(instance, method, params);
        else if (line->is_up)
            line_wait(line, INT64_MAX);
        else
            break;
    }
    line_drain(line, 0);
    bool ok = instance->is_destroyed || stop.has_come;
    *error = line->loss;
    if (!line->is_refused)
        error_fill(error, ERROR_FAILED,
                   "the dispatcher has gone, or has dismissed this instance; see `tutti services`");
    phases_wind_up(instance);
    pthread_mutex_unlock(&line->lock);
    return ok;
}

bool tutti_serve(const struct tutti_service *service, struct tutti_error *error)
{
    struct tutti_instance instance = {.service = service};
    struct error cause;
    bool ok = line_init(&instance.line, &cause) && enlist(&instance.line, &cause);
    bool is_caught = ok && catch_sigterm(instance.line.bell);
    ok = ok && line_start(&instance.line, tend, &instance, &cause) && work(&instance, &cause);
    if (is_caught)
        signal(SIGTERM, SIG_DFL);
    line_free(&instance.line);
    buffer_free(&instance.declared);
    buffer_free(&instance.results);
    ARRAY_FREE(&instance.visits);
    return ok || bounds_pass(error, &cause);
}
