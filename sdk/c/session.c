/* The calls on a session. */
#include "session.h"

#include "base/memory.h"

enum {
    KEPT_HAND_BYTES = 4 << 20,
    PATIENCE_MS = 120000,
};

static struct tutti_session *lock(struct tutti_session *session)
{
    pthread_mutex_lock(&session->line.lock);
    return session;
}

static void unlock(struct tutti_session *session)
{
    pthread_mutex_unlock(&session->line.lock);
}

void tutti_abandon(struct tutti_session *session)
{
    line_free(&session->line);
    arena_free(&session->arena);
    batch_free(&session->batch);
    buffer_free(&session->unaccepted);
    buffer_free(&session->inbox);
    buffer_free(&session->hand);
    free(session);
}

static bool check_alive(const struct tutti_session *session, struct tutti_error *error)
{
    return !session->verdict.code || bounds_pass(error, &session->verdict);
}

static bool await(struct tutti_session *session, int64_t deadline_ms, struct tutti_error *error)
{
    return check_alive(session, error) &&
           (talk_wait(session, deadline_ms) || bounds_fail(error, TUTTI_TIMEOUT, "it timed out"));
}

static bool await_room(struct tutti_session *session, int64_t deadline_ms,
                       struct tutti_error *error)
{
    if (!talk_is_full(session) || session->verdict.code)
        return await(session, deadline_ms, error);
    if (session->inbox.size < TALK_MOST_INBOX_BYTES && talk_wait(session, 0))
        return true;
    return bounds_fail(error, TUTTI_FULL,
                       session->options.keeps_results
                           ? "too many results wait; receive and acknowledge some first"
                           : "too many results wait; receive some first");
}

static const char *keep(struct tutti_session *session, const char *text)
{
    return text ? arena_copy(&session->arena, slice_of(text)) : NULL;
}

static bool take_options(struct tutti_session *session, const struct tutti_options *given,
                         struct error *error)
{
    struct tutti_options *options = &session->options;
    struct client_target target = {given->state, given->address, given->token};
    char *state_dir = NULL;
    bool ok = client_complete_target(&target, &state_dir, error);
    *options = *given;
    options->state = keep(session, target.state_dir);
    options->address = keep(session, target.address);
    options->token = keep(session, target.token);
    options->resreq = keep(session, given->resreq);
    options->name = given->name
                        ? keep(session, given->name)
                        : arena_copy(&session->arena, (struct slice){secret_generate().text, 12});
    options->patience_ms = given->patience_ms ? given->patience_ms : PATIENCE_MS;
    options->is_recoverable |= session->mode == TASK_OPEN_ATTACH;
    free(state_dir);
    return ok && (options->is_recoverable || !options->keeps_results ||
                  error_invalid(error, "only a recoverable session can keep its results"));
}

/* The caller's common data is needed only until the session has been opened. */
static struct tutti_session *begin(const char *service, const struct tutti_options *options,
                                   enum task_opening mode, int64_t received,
                                   struct tutti_error *error)
{
    if (!bounds_check(options->common.size, options->resreq, error) ||
        !bounds_check_name(service, error) || !bounds_check_name(options->name, error))
        return NULL;
    struct tutti_session *session = MEMORY_NEW(struct tutti_session);
    struct error cause;
    session->service = keep(session, service);
    session->key = secret_generate();
    session->mode = mode;
    session->fetched = received;
    bool ok = (line_init(&session->line, &cause) && take_options(session, options, &cause) &&
               line_start(&session->line, rejoin_tend, session, &cause)) ||
              bounds_pass(error, &cause);
    lock(session);
    while (ok && session->mode != TASK_OPEN_AGAIN)
        ok = await(session, INT64_MAX, error);
    unlock(session);
    if (!ok)
        tutti_abandon(session);
    return ok ? session : NULL;
}

struct tutti_session *tutti_open(const char *service, const struct tutti_options *options,
                                 struct tutti_error *error)
{
    return begin(service, options ? options : &(struct tutti_options){0}, TASK_OPEN_NEW, 0, error);
}

struct tutti_session *tutti_attach(const char *service, const struct tutti_options *options,
                                   int64_t received, struct tutti_error *error)
{
    if (options && options->name && !options->resreq && !options->common.size && !options->priority)
        return begin(service, options, TASK_OPEN_ATTACH, received, error);
    bounds_fail(error, TUTTI_INVALID,
                "to attach, give the session's name, and no resReq, common data or priority");
    return NULL;
}

int64_t tutti_submit(struct tutti_session *session, const void *data, size_t size,
                     const char *resreq, int timeout_ms, struct tutti_error *error)
{
    bool ok = check_alive(lock(session), error) && bounds_check(size, resreq, error);
    if (ok && !batch_takes(&session->batch, size, NULL, resreq)) {
        for (int64_t deadline_ms = line_deadline(timeout_ms); ok && !talk_seal(session);)
            ok = await_room(session, deadline_ms, error);
    }
    int64_t task = ok ? session->submitted++ : -1;
    if (ok) {
        batch_add(&session->batch, (struct slice){data, size}, NULL, resreq);
        line_rouse(&session->line);
    }
    unlock(session);
    return task;
}

bool tutti_update(struct tutti_session *session, const void *data, size_t size, int timeout_ms,
                  struct tutti_error *error)
{
    int64_t deadline_ms = line_deadline(timeout_ms);
    bool ok = check_alive(lock(session), error) && bounds_check(size, NULL, error);
    while (ok && !(talk_seal(session) && talk_has_room(session)))
        ok = await_room(session, deadline_ms, error);
    if (ok)
        talk_update(session, (struct slice){data, size});
    unlock(session);
    return ok;
}

bool tutti_sync(struct tutti_session *session, int timeout_ms, struct tutti_error *error)
{
    int64_t deadline_ms = line_deadline(timeout_ms);
    bool ok = check_alive(lock(session), error);
    for (int64_t all = session->submitted + session->updates; ok && session->accepted < all;) {
        talk_sync(session);
        ok = await_room(session, deadline_ms, error);
    }
    unlock(session);
    return ok;
}

static bool take_result(struct tutti_session *session, struct tutti_result *result)
{
    if (!session->unread.size) {
        struct buffer spent = session->hand;
        if (spent.capacity > KEPT_HAND_BYTES)
            buffer_free(&spent);
        spent.size = 0;
        session->hand = session->inbox;
        session->inbox = spent;
        session->unread = buffer_slice(&session->hand);
    }
    struct task_result own;
    session->before_last = session->unread;
    if (!tasks_take_result(&session->unread, &own))
        return false;
    *result = bounds_result(&own);
    session->received++;
    return true;
}

static void acknowledge(struct tutti_session *session)
{
    session->acknowledged = session->received;
    if (session->options.is_recoverable && session->told < session->acknowledged)
        line_rouse(&session->line);
}

static bool await_result(struct tutti_session *session, int timeout_ms, struct tutti_error *error)
{
    bool ok = true;
    for (int64_t deadline_ms = line_deadline(timeout_ms);
         ok && session->received >= session->fetched;) {
        ok = session->received == session->submitted
                 ? bounds_fail(error, TUTTI_EMPTY, "every task's result has been received")
             : session->acknowledged < session->received ? await_room(session, deadline_ms, error)
                                                         : await(session, deadline_ms, error);
    }
    return session->received < session->fetched;
}

bool tutti_receive(struct tutti_session *session, struct tutti_result *result, int timeout_ms,
                   struct tutti_error *error)
{
    if (!lock(session)->options.keeps_results)
        acknowledge(session);
    bool ok = (session->received < session->fetched || await_result(session, timeout_ms, error)) &&
              (take_result(session, result) || bounds_pass(error, &session->verdict));
    unlock(session);
    return ok;
}

bool session_await_result(struct tutti_session *session, int timeout_ms, struct tutti_error *error)
{
    bool ok = await_result(lock(session), timeout_ms, error);
    unlock(session);
    return ok;
}

void session_put_back(struct tutti_session *session, int64_t received)
{
    if (lock(session)->received == received + 1 && session->acknowledged <= received) {
        session->unread = session->before_last;
        session->received--;
    }
    unlock(session);
}

void tutti_acknowledge(struct tutti_session *session)
{
    acknowledge(lock(session));
    unlock(session);
}

int64_t tutti_submitted(struct tutti_session *session)
{
    int64_t count = lock(session)->submitted;
    unlock(session);
    return count;
}

int64_t tutti_received(struct tutti_session *session)
{
    int64_t count = lock(session)->received;
    unlock(session);
    return count;
}

const char *tutti_name(const struct tutti_session *session)
{
    return session->options.name;
}

/* One that has ended is still kept for its results, until it is closed. */
static bool take_leave(struct tutti_session *session, enum parting parting,
                       struct tutti_error *error)
{
    int64_t deadline_ms = line_deadline(session->options.patience_ms);
    session->parting = parting;
    if (session->line.is_up)
        session->verdict.code = 0;
    while (!session->has_parted && (session->line.is_up || !session->verdict.code)) {
        if (!talk_wait(session, deadline_ms))
            return bounds_fail(
                error, TUTTI_UNAVAILABLE,
                "the dispatcher does not answer, so the session may live on; see `tutti sessions`");
        session->inbox.size = 0;
    }
    return session->has_parted ||
           (parting == PARTING_CLOSE && session->verdict.code == ERROR_NOT_FOUND) ||
           bounds_pass(error, &session->verdict);
}

bool session_part(struct tutti_session *session, enum parting parting, struct tutti_error *error)
{
    if (!lock(session)->options.keeps_results)
        acknowledge(session);
    bool ok = parting == PARTING_NONE ||
              (session->options.is_recoverable
                   ? take_leave(session, parting, error)
                   : parting == PARTING_CLOSE ||
                         bounds_fail(error, TUTTI_INVALID,
                                     "the session was not recoverable, so it has been closed"));
    error_fill(&session->verdict, ERROR_FAILED, "the session is closed");
    session->has_parted = true;
    line_lose(&session->line, &session->verdict);
    pthread_cond_broadcast(&session->line.news);
    unlock(session);
    return ok;
}

bool tutti_close(struct tutti_session *session, struct tutti_error *error)
{
    bool ok = session_part(session, PARTING_CLOSE, error);
    tutti_abandon(session);
    return ok;
}

bool tutti_detach(struct tutti_session *session, struct tutti_error *error)
{
    bool ok = session_part(session, PARTING_DETACH, error);
    tutti_abandon(session);
    return ok;
}
