/* Each ELIM is in one state, which says what its timer means:
 *
 *   WAITING   no process; the timer starts one
 *   RUNNING   its values count; the timer runs only inside a record, and says that it has stalled
 *   ENDING    sent SIGTERM, for a fault or because all are stopping; the timer sends SIGKILL
 *   KILLED    the timer gives up on it, if all are stopping
 *   RETIRED   no process, and none to come
 *
 * An ELIM has values only while RUNNING, apart from an eslim that RETIRED with status 0. Once
 * `merge` is NULL all are stopping, and the whole is freed when the last has RETIRED. */
#include "sense/elims.h"

#include <signal.h>
#include <sys/wait.h>

#include "base/units.h"
#include "os/log.h"
#include "sense/elim_messages.h"
#include "sense/elim_process.h"
#include "sense/elim_stream.h"
#include "sense/elim_values.h"

enum {
    FIRST_BACK_OFF_MS = 1000,
    LAST_BACK_OFF_MS = 90000, /* a run this long also starts the back-off afresh */
    GRACE_MS = 1000,
    DEFAULT_STALL_SECONDS = 4,
    EXPIRY_STEP_MS = 50,
};

struct elim {
    struct elims *elims;
    const struct elim_program *program;
    enum {
        WAITING,
        RUNNING,
        ENDING,
        KILLED,
        RETIRED
    } state;
    uv_timer_t timer;
    int64_t started_ms;
    int64_t back_off_ms;
    struct elim_process process;
    struct elim_stream *output;
    struct elim_stream *errors;
    struct elim_parser parser;
    struct elim_values values;
    struct elim_messages messages;
};

struct elims {
    uv_loop_t *loop;
    struct merge *merge;
    struct elim_programs programs;
    int64_t stall_ms;
    uv_signal_t child_ended;
    uv_timer_t expiry;
    size_t open_handles;
    size_t count;
    struct elim all[];
};

static void on_timer(uv_timer_t *timer);
static void on_expiry(uv_timer_t *timer);

static int64_t now_ms(const struct elims *elims)
{
    return (int64_t)uv_now(elims->loop);
}

static void publish(struct elims *elims)
{
    merge_flush(elims->merge);
    int64_t next_ms = merge_next_expiry_ms(elims->merge);
    if (next_ms == MERGE_NEVER)
        return;
    /* Rounded up to a step, so that values which expire close together cost one sweep. */
    int64_t wait_ms = next_ms - next_ms % EXPIRY_STEP_MS + EXPIRY_STEP_MS - now_ms(elims);
    uv_timer_start(&elims->expiry, on_expiry, wait_ms > 0 ? (uint64_t)wait_ms : 0, 0);
}

static void on_expiry(uv_timer_t *timer)
{
    struct elims *elims = timer->data;
    merge_expire(elims->merge, now_ms(elims));
    publish(elims);
}

static void withdraw(struct elim *elim)
{
    merge_withdraw(&elim->values.source);
    publish(elim->elims);
}

static void begin_ending(struct elim *elim)
{
    elim->state = ENDING;
    elim_process_signal(&elim->process, SIGTERM);
    uv_timer_start(&elim->timer, on_timer, GRACE_MS, 0);
}

static void act_on(struct elim *elim, enum elim_result result, const struct error *error)
{
    if (result == ELIM_RECORD)
        elim_values_report(&elim->values, &elim->parser, now_ms(elim->elims));
    if (result != ELIM_BAD)
        return;
    log_warning("%s: %s", elim->program->path, error->message);
    withdraw(elim);
    if (elim->process.pid)
        begin_ending(elim);
    else
        elim->state = KILLED;
}

static void take_output(void *context, struct slice bytes)
{
    struct elim *elim = context;
    bool progress = slice_trim(bytes).size > 0;
    struct error error;
    while (elim->state == RUNNING && bytes.size)
        act_on(elim, elim_parse(&elim->parser, &bytes, &error), &error);
    if (elim->state != RUNNING)
        return;
    if (!elim_parser_in_record(&elim->parser))
        uv_timer_stop(&elim->timer);
    else if (progress)
        uv_timer_start(&elim->timer, on_timer, (uint64_t)elim->elims->stall_ms, 0);
    publish(elim->elims);
}

static void end_output(struct elim *elim)
{
    struct error error;
    act_on(elim, elim_parse_end(&elim->parser, &error), &error);
    publish(elim->elims);
}

static void take_errors(void *context, struct slice bytes)
{
    struct elim *elim = context;
    elim_messages_take(&elim->messages, bytes, now_ms(elim->elims));
}

static void restart_later(struct elim *elim, const char *why)
{
    if (now_ms(elim->elims) - elim->started_ms >= LAST_BACK_OFF_MS)
        elim->back_off_ms = FIRST_BACK_OFF_MS;
    log_warning("%s: %s; starting it again in %ds", elim->program->path, why,
                (int)(elim->back_off_ms / 1000));
    elim->state = WAITING;
    uv_timer_start(&elim->timer, on_timer, (uint64_t)elim->back_off_ms, 0);
    elim->back_off_ms *= 2;
    if (elim->back_off_ms > LAST_BACK_OFF_MS)
        elim->back_off_ms = LAST_BACK_OFF_MS;
}

static void start(struct elim *elim)
{
    struct error error;
    uv_loop_t *loop = elim->elims->loop;
    elim->started_ms = now_ms(elim->elims);
    if (!elim_process_start(&elim->process, elim->program, &error)) {
        restart_later(elim, error.message);
        return;
    }
    elim->state = RUNNING;
    elim->output = elim_stream_open(loop, elim->process.output_fd, take_output, elim);
    elim->errors = elim_stream_open(loop, elim->process.error_fd, take_errors, elim);
}

static void on_closed(uv_handle_t *handle)
{
    struct elims *elims = handle->data;
    if (--elims->open_handles > 0)
        return;
    for (size_t i = 0; i < elims->count; i++)
        elim_values_free(&elims->all[i].values);
    elim_programs_free(&elims->programs);
    free(elims);
}

static void close_handle(struct elims *elims, void *handle)
{
    ((uv_handle_t *)handle)->data = elims;
    uv_close(handle, on_closed);
}

static void close_if_stopped(struct elims *elims)
{
    bool stopped = !elims->merge;
    for (size_t i = 0; i < elims->count; i++)
        stopped &= elims->all[i].state == RETIRED;
    if (!stopped)
        return;
    for (size_t i = 0; i < elims->count; i++)
        close_handle(elims, &elims->all[i].timer);
    close_handle(elims, &elims->child_ended);
    close_handle(elims, &elims->expiry);
}

/* Hears the last words of a process that is gone. Returns whether all its output was sound. */
static bool retire(struct elim *elim)
{
    elim->process.pid = 0;
    elim_stream_drain(elim->errors);
    take_errors(elim, SLICE("\n"));
    elim_stream_drain(elim->output);
    if (elim->state == RUNNING)
        end_output(elim);
    bool sound = elim->state == RUNNING;
    elim_stream_close(elim->output);
    elim_stream_close(elim->errors);
    elim_parser_free(&elim->parser);
    uv_timer_stop(&elim->timer);
    elim->state = RETIRED;
    return sound;
}

static void handle_exit(struct elim *elim, int status)
{
    bool sound = retire(elim);
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    if (!elim->elims->merge || (elim->program->one_shot && sound && code == 0))
        return;
    withdraw(elim);
    if (code == ELIM_ABORT_STATUS) {
        log_info("%s: exited with ELIM_ABORT_VALUE, so it will not run again", elim->program->path);
        return;
    }
    char why[64] = "stopped for its output";
    if (sound && code >= 0)
        snprintf(why, sizeof(why), "exited with status %d", code);
    else if (sound)
        snprintf(why, sizeof(why), "killed by signal %d", WTERMSIG(status));
    restart_later(elim, why);
}

static void on_child_ended(uv_signal_t *handle, int signal_number)
{
    (void)signal_number;
    struct elims *elims = handle->data;
    for (size_t i = 0; i < elims->count; i++) {
        struct elim *elim = &elims->all[i];
        int status;
        if (elim->process.pid > 0 && elim_process_reap(&elim->process, &status))
            handle_exit(elim, status);
    }
    close_if_stopped(elims);
}

static void on_timer(uv_timer_t *timer)
{
    struct elim *elim = timer->data;
    if (elim->state == WAITING) {
        start(elim);
    } else if (elim->state == RUNNING) {
        elim_stream_drain(elim->output); /* it may be the loop that stalled */
        if (elim->state == RUNNING && !uv_is_active((uv_handle_t *)timer))
            end_output(elim);
    } else if (elim->state == ENDING) {
        elim->state = KILLED;
        elim_process_signal(&elim->process, SIGKILL);
        uv_timer_start(timer, on_timer, GRACE_MS, 0);
    } else if (!elim->elims->merge) {
        log_warning("%s: process %d is stuck in the kernel, and is left behind",
                    elim->program->path, (int)elim->process.pid);
        retire(elim);
        close_if_stopped(elim->elims);
    }
}

static int64_t read_stall_ms(void)
{
    const char *setting = getenv("LSF_ELIM_BLOCKTIME");
    int64_t seconds;
    struct error error;
    if (setting && units_parse_integer(slice_of(setting), 1, 86400, &seconds, &error))
        return 1000 * seconds;
    if (setting)
        log_warning("LSF_ELIM_BLOCKTIME: %s; using %d", error.message, DEFAULT_STALL_SECONDS);
    return 1000 * DEFAULT_STALL_SECONDS;
}

static void watch_children(struct elims *elims)
{
    sigset_t child_ended;
    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    pthread_sigmask(SIG_UNBLOCK, &child_ended, NULL);
    uv_signal_init(elims->loop, &elims->child_ended);
    elims->child_ended.data = elims;
    uv_signal_start(&elims->child_ended, on_child_ended, SIGCHLD);
}

struct elims *elims_start(uv_loop_t *loop, const struct config *config, struct merge *merge)
{
    struct elim_programs programs = {0};
    ARRAY_EACH (folder, &config->elim_dirs)
        elim_programs_find(&programs, *folder, config->schema);
    size_t count = programs.all.count;
    if (count == 0) {
        elim_programs_free(&programs);
        return NULL;
    }
    struct elims *elims = memory_zeroed(1, sizeof(*elims) + count * sizeof(struct elim));
    elims->loop = loop;
    elims->merge = merge;
    elims->programs = programs;
    elims->stall_ms = read_stall_ms();
    elims->count = count;
    elims->open_handles = count + 2;
    uv_timer_init(loop, &elims->expiry);
    elims->expiry.data = elims;
    watch_children(elims);
    for (size_t i = 0; i < count; i++) {
        struct elim *elim = &elims->all[i];
        elim->elims = elims;
        elim->program = &programs.all.items[i];
        elim->back_off_ms = FIRST_BACK_OFF_MS;
        elim->messages.path = elim->program->path;
        elim_values_init(&elim->values, elim->program->path, config->schema, merge);
        uv_timer_init(loop, &elim->timer);
        elim->timer.data = elim;
        start(elim);
    }
    return elims;
}

void elims_stop(struct elims *elims)
{
    if (!elims)
        return;
    elims->merge = NULL;
    uv_timer_stop(&elims->expiry);
    uv_update_time(elims->loop);
    for (size_t i = 0; i < elims->count; i++) {
        struct elim *elim = &elims->all[i];
        if (elim->state == RUNNING)
            begin_ending(elim);
        else if (elim->state == KILLED)
            uv_timer_start(&elim->timer, on_timer, GRACE_MS, 0);
        else if (elim->state == WAITING)
            elim->state = RETIRED;
    }
    close_if_stopped(elims);
}
