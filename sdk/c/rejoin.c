/* A session's own thread. It sends what the program has left, and finds the dispatcher: at first,
 * and whenever a recoverable session has lost it. */
#include <poll.h>

#include "client/locator.h"
#include "os/clock.h"
#include "session.h"

enum {
    FIRST_PAUSE_MS = 5,
    LONGEST_PAUSE_MS = 250,
};

struct search {
    struct client broker;
    struct client dispatcher;
    bool has_met_broker;
};

static bool try_once(const struct tutti_session *session, bool is_new, struct search *search,
                     struct error *error)
{
    struct buffer params = {0}, result = {0};
    struct msgpack_open map = msgpack_begin_map(&params);
    struct locator locator;
    msgpack_put_text(msgpack_field(map, "id"), session->service);
    msgpack_put_bool(msgpack_field(map, "needs_room"), is_new && session->options.is_recoverable);
    /* Only at the first try, in case a peer's dispatcher cannot be reached from here. */
    msgpack_put_bool(msgpack_field(map, "may_overflow"),
                     is_new && !session->options.is_recoverable && !session->options.resreq &&
                         !search->has_met_broker);
    bool ok = client_connect(&search->broker, error);
    search->has_met_broker |= ok;
    ok = ok &&
         client_call(&search->broker, "services.connect", buffer_slice(&params), NULL, &result,
                     error) &&
         locator_parse(msgpack_get_bytes(buffer_slice(&result), "locator"), &locator, error) &&
         locator_connect(&locator, "client", NULL, &search->dispatcher, error);
    client_close(&search->broker);
    buffer_free(&params);
    buffer_free(&result);
    return ok;
}

/* A broker that has never answered is more likely a mistake than away. */
static bool find(const struct tutti_session *session, enum task_opening mode, struct search *search,
                 struct error *error)
{
    int64_t deadline_ms = line_deadline(session->options.patience_ms);
    for (int pause_ms = FIRST_PAUSE_MS; !try_once(session, mode == TASK_OPEN_NEW, search, error);
         pause_ms = 2 * pause_ms < LONGEST_PAUSE_MS ? 2 * pause_ms : LONGEST_PAUSE_MS) {
        if (error->code != ERROR_UNAVAILABLE || !search->has_met_broker ||
            clock_steady_ms() >= deadline_ms ||
            poll(&(struct pollfd){session->line.ending, POLLIN}, 1, pause_ms))
            return false;
    }
    return true;
}

static void rejoin(struct tutti_session *session)
{
    struct line *line = &session->line;
    const struct tutti_options *options = &session->options;
    enum task_opening mode = session->mode;
    struct search search = {.has_met_broker = mode == TASK_OPEN_AGAIN};
    struct error error;
    pthread_mutex_unlock(&line->lock);
    search.broker.interrupt_fd = search.dispatcher.interrupt_fd = line->ending;
    search.broker.target = (struct client_target){options->state, options->address, options->token};
    bool ok = find(session, mode, &search, &error);
    pthread_mutex_lock(&line->lock);
    if (!ok) {
        session->verdict = error;
        return;
    }
    line_connect(line, &search.dispatcher);
    talk_open(session);
}

static void take_loss(struct tutti_session *session)
{
    const struct line *line = &session->line;
    if (line->is_refused)
        session->verdict = line->loss;
    else if (session->mode != TASK_OPEN_AGAIN || session->options.is_recoverable)
        rejoin(session);
    else
        error_fill(&session->verdict, ERROR_UNAVAILABLE,
                   "the dispatcher of %s was lost, and only a recoverable session outlives that",
                   session->service);
    pthread_cond_broadcast(&session->line.news);
}

/* It reads only for the sake of tasks that cannot be sent otherwise, or results would pile up here
 * while the program is away. */
void *rejoin_tend(void *context)
{
    struct tutti_session *session = context;
    struct line *line = &session->line;
    bool is_stuck = false;
    pthread_mutex_lock(&line->lock);
    do {
        if (session->verdict.code || session->has_parted) {
            is_stuck = false;
            continue;
        }
        if (!line->is_up)
            take_loss(session);
        talk_speak(session);
        is_stuck = (session->batch.count || !session->is_open) && !talk_is_full(session);
        if (is_stuck && line->is_up)
            talk_wait(session, 0);
    } while (line_rest(line, is_stuck));
    pthread_mutex_unlock(&line->lock);
    return NULL;
}
