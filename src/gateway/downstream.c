/*     HEAD -> BODY -> EXCHANGE -> HEAD again, or CLOSING -> LINGERING -> GONE
 *
 * A request that the gateway answers itself skips ahead. Any state may go straight to GONE.
 * A TLS handshake is part of the first HEAD, and of its deadline.
 *
 * Invariants:
 * - Steps only change the state. Only `settle`, at the end of a turn, frees a connection.
 * - Between turns a connection has exactly one deadline, so the desk's lists hold them all.
 * - While the outlet has unsent bytes nothing else happens: that is the back-pressure.
 * - Pipelined requests wait in the socket, or in the intake, until the one before is answered. */
#include "gateway/downstream.h"

#include "base/text.h"
#include "base/units.h"
#include "gateway/answer.h"
#include "gateway/exchange.h"
#include "gateway/metrics.h"
#include "gateway/secure.h"

enum state {
    HEAD,
    BODY,
    EXCHANGE,
    CLOSING,   /* the last bytes are going out */
    LINGERING, /* closing with input unread would send a reset, which could destroy our reply */
    GONE,
};

struct downstream {
    struct desk *desk;
    atomic_size_t *count;
    struct list turn;
    struct desk_deadline deadline;
    enum state state;
    bool has_asked;  /* at least once */
    bool progressed; /* in this turn, so that the wait starts anew */
    struct outlet outlet;
    struct intake intake;
    struct meter meter;
    struct exchange exchange;
};

static void destroy(struct downstream *client)
{
    struct desk *desk = client->desk;
    exchange_stop(&client->exchange);
    meter_stop(&client->meter, desk, client->outlet.status);
    intake_free(&client->intake, desk);
    bool is_cut = client->outlet.ends_by_closing || client->outlet.unsent.size;
    conduit_close(&client->outlet.conduit, desk->epoll, is_cut);
    buffer_free(&client->outlet.unsent);
    list_remove(&client->turn);
    desk_wait(desk, &client->deadline, GATEWAY_WAIT_NONE);
    atomic_fetch_sub(client->count, 1);
    free(client);
}

static void finish_request(struct downstream *client)
{
    meter_stop(&client->meter, client->desk, client->outlet.status);
    client->outlet.status = 0;
    client->state = client->outlet.keep_alive ? HEAD : CLOSING;
    client->has_asked = client->progressed = true;
    if (client->state == HEAD)
        intake_finish(&client->intake, client->desk);
    else
        intake_free(&client->intake, client->desk);
}

/* For a reply that leaves the request part read, so that no other can follow. */
static struct outlet *last_word(struct downstream *client)
{
    client->outlet.keep_alive = false;
    return &client->outlet;
}

static bool read_more(struct downstream *client)
{
    enum intake_result result = intake_read(&client->intake, client->desk, &client->outlet.conduit);
    if (result == INTAKE_ENDED && conduit_fall_back(&client->outlet.conduit)) {
        answer_fault(
            last_word(client),
            (struct http_fault){400, "this port speaks TLS, not plain HTTP; use https://"});
        finish_request(client);
    } else if (result == INTAKE_ENDED) {
        client->state = GONE;
    } else if (result == INTAKE_OVER_BUDGET) {
        answer_problem(
            last_word(client), ANSWER_OVERLOADED,
            "the gateway is at its limit of %zu MiB of request bodies; try again shortly",
            client->desk->hub->limits.buffered_bytes / UNITS_MIB);
        finish_request(client);
    }
    return result == INTAKE_MORE;
}

static bool check_size(struct downstream *client, uint64_t size)
{
    size_t limit = client->desk->hub->limits.body_bytes;
    if (size > limit)
        answer_problem(last_word(client), ANSWER_TOO_LARGE,
                       "the body is over the limit of %zu MiB; send less", limit / UNITS_MIB);
    return size <= limit;
}

static bool check_caller(struct downstream *client, const struct http_head *head,
                         const struct route_call *call)
{
    if (call->path.kind == ROUTE_PATH_HEALTH)
        return true;
    const struct setup *setup = client->desk->snapshot->setup;
    struct books_account *account = setup_find_account(setup, call->key);
    bool has_keys = setup_has_keys(setup);
    if (call->path.kind != ROUTE_PATH_METRICS)
        meter_start(&client->meter, client->desk, head, account);
    if (has_keys ? account != NULL : !call->is_cross_site)
        return true;
    if (has_keys)
        answer_problem(&client->outlet, ANSWER_BAD_KEY,
                       "the API key is %s; send one of gateway.keys as Authorization: Bearer KEY",
                       call->key.size ? "wrong" : "missing");
    else
        answer_problem(&client->outlet, ANSWER_CROSS_SITE,
                       "a web page may not call a gateway that has no keys; set gateway.keys");
    return false;
}

static void answer_with_metrics(struct downstream *client, const struct route_call *call)
{
    struct buffer page = {0};
    if (!call->is_from_peer) /* which scrapes it as it would an engine */
        gateway_metrics_write(client->desk, &page);
    answer_metrics(&client->outlet, &page);
}

/* False if the request is for an instance. */
static bool answer_here(struct downstream *client, const struct http_head *head,
                        const struct route_call *call)
{
    struct outlet *outlet = &client->outlet;
    const struct route_fleet *fleet = client->desk->snapshot->fleet;
    enum route_path_kind kind = call->path.kind;
    if (kind == ROUTE_PATH_UNKNOWN)
        answer_problem(outlet, ANSWER_UNKNOWN_PATH,
                       "there is nothing at %s; the API is under /v1, as in /v1/chat/completions",
                       TEXT_SHOWN(head->path));
    else if (kind == ROUTE_PATH_ADMINISTRATION)
        answer_problem(outlet, ANSWER_ADMINISTRATION,
                       "%s administers an engine, so it is not passed on; call the engine itself",
                       TEXT_SHOWN(head->path));
    else if (!call->allows_method)
        answer_problem(outlet, kind == ROUTE_PATH_INFERENCE ? ANSWER_ONLY_POST : ANSWER_ONLY_GET,
                       "%s takes only %s", TEXT_SHOWN(head->path),
                       kind == ROUTE_PATH_INFERENCE ? "POST" : "GET and HEAD");
    else if (kind == ROUTE_PATH_HEALTH)
        answer_health(outlet);
    else if (kind == ROUTE_PATH_METRICS)
        answer_with_metrics(client, call);
    else if (kind == ROUTE_PATH_MODELS)
        answer_models(outlet, fleet, call->is_from_peer);
    else if (kind == ROUTE_PATH_MODEL)
        answer_model(outlet, fleet, call->path.model);
    else if (call->repeats_resreq)
        answer_problem(outlet, ANSWER_BAD_RESREQ, "x-tutti-resreq is given twice; send one");
    else
        return false;
    return true;
}

/* Whether the body is whole. */
static bool take_body(struct downstream *client)
{
    enum http_progress progress = intake_take_body(&client->intake);
    client->progressed = true;
    if (progress == HTTP_FAULT)
        answer_fault(last_word(client), client->intake.body.fault);
    else if (check_size(client, client->intake.body_size))
        return progress == HTTP_DONE;
    finish_request(client);
    return false;
}

static void check_exchange(struct downstream *client)
{
    client->progressed = client->exchange.stage > EXCHANGE_QUEUED;
    if (client->exchange.stage == EXCHANGE_OVER)
        finish_request(client);
}

static void start_exchange(struct downstream *client, const struct http_head *head,
                           const struct route_call *call)
{
    client->state = EXCHANGE;
    exchange_start(&client->exchange, head, call);
    check_exchange(client);
}

static void take_head(struct downstream *client, const struct http_head *head)
{
    struct outlet *outlet = &client->outlet;
    struct route_call call;
    route_call_read(head, &call);
    outlet->is_old = head->minor_version == 0;
    outlet->omits_body = slice_is(head->method, "HEAD");
    bool may_stay = head->keep_alive && !client->desk->hub->draining;
    outlet->keep_alive = may_stay && head->framing != HTTP_CHUNKED && !head->length;
    intake_start_body(&client->intake, head, client->desk->hub->limits.body_bytes);
    if (!check_caller(client, head, &call) || answer_here(client, head, &call) ||
        !check_size(client, head->length)) {
        finish_request(client);
        return;
    }
    outlet->keep_alive = may_stay;
    client->state = BODY;
    if (take_body(client))
        start_exchange(client, head, &call);
    else if (client->state == BODY && head->expects_continue)
        outlet_send(outlet, &SLICE("HTTP/1.1 100 Continue\r\n\r\n"), 1);
}

static void read_head(struct downstream *client)
{
    client->outlet.omits_body = false;
    if (!intake_has_news(&client->intake) && !read_more(client))
        return;
    struct http_head head;
    enum http_progress progress = intake_parse_head(&client->intake, &head);
    if (progress == HTTP_DONE) {
        take_head(client, &head);
    } else if (progress == HTTP_FAULT) {
        answer_fault(last_word(client), head.fault);
        finish_request(client);
    }
}

static void read_body(struct downstream *client)
{
    if (!read_more(client) || !take_body(client))
        return;
    struct http_head head;
    struct route_call call;
    intake_parse_head(&client->intake, &head);
    route_call_read(&head, &call);
    start_exchange(client, &head, &call);
}

static void step(struct downstream *client)
{
    struct conduit *conduit = &client->outlet.conduit;
    switch (client->state) {
    case HEAD:
        read_head(client);
        break;
    case BODY:
        read_body(client);
        break;
    case EXCHANGE:
        if (exchange_can_advance(&client->exchange)) {
            exchange_advance(&client->exchange);
            check_exchange(client);
        }
        break;
    case CLOSING:
        if (client->outlet.ends_by_closing || !conduit_finish(conduit))
            client->state = GONE;
        else if (conduit->writable)
            client->state = LINGERING;
        break;
    case LINGERING:
        if (conduit_read(conduit, client->desk->scratch, DESK_SCRATCH_BYTES) < 0)
            client->state = GONE;
        break;
    case GONE:
        break;
    }
}

static bool can_step(const struct downstream *client)
{
    if (client->outlet.unsent.size)
        return false;
    if (client->state == EXCHANGE)
        return exchange_can_advance(&client->exchange);
    if (client->state == CLOSING)
        return client->outlet.conduit.writable;
    return client->outlet.conduit.readable ||
           (client->state == HEAD && intake_has_news(&client->intake));
}

static enum gateway_wait wait_of(const struct downstream *client)
{
    if (client->outlet.unsent.size || client->state == CLOSING)
        return GATEWAY_WAIT_SEND;
    switch (client->state) {
    case HEAD:
        return client->has_asked && !client->intake.bytes.size ? GATEWAY_WAIT_IDLE
                                                               : GATEWAY_WAIT_HEAD;
    case BODY:
        return GATEWAY_WAIT_BODY;
    case EXCHANGE:
        return exchange_wait(&client->exchange);
    default:
        return GATEWAY_WAIT_LINGER;
    }
}

static void settle(struct downstream *client)
{
    /* TCP does not tell a client that has left from one that has only finished sending. Like other
     * proxies we take it to have left, since generating for nobody is the costly mistake. */
    bool has_left = client->state == EXCHANGE && conduit_is_left(&client->outlet.conduit);
    if (client->state == GONE || client->outlet.broken || has_left) {
        destroy(client);
        return;
    }
    enum gateway_wait wait = wait_of(client);
    if (client->progressed || wait != client->deadline.wait)
        desk_wait(client->desk, &client->deadline, wait);
    client->progressed = false;
    if (can_step(client))
        desk_enqueue(client->desk, &client->turn);
}

void downstream_open(struct desk *desk, int fd, atomic_size_t *count)
{
    struct downstream *client = MEMORY_NEW(struct downstream);
    client->desk = desk;
    client->count = count;
    client->exchange =
        (struct exchange){{desk, &client->intake, &client->outlet, &client->meter, &client->turn}};
    list_init(&client->turn);
    client->state = conduit_open(&client->outlet.conduit, fd, desk->epoll) ? HEAD : GONE;
    client->outlet.conduit.turn = &client->turn;
    struct tls_context *identity = secure_identity(desk->snapshot->setup->secure);
    if (identity && !(client->outlet.conduit.tls = tls_accept(identity, fd)))
        client->state = GONE;
    settle(client);
}

void downstream_take_turn(struct list *turn)
{
    struct downstream *client = CONTAINER_OF(turn, struct downstream, turn);
    client->progressed = outlet_flush(&client->outlet);
    if (!client->outlet.unsent.size)
        step(client);
    settle(client);
}

void downstream_rescue(struct desk_deadline *deadline)
{
    struct downstream *client = CONTAINER_OF(deadline, struct downstream, deadline);
    if (exchange_rescue(&client->exchange)) {
        check_exchange(client);
        settle(client);
    }
}

void downstream_time_out(struct desk_deadline *deadline)
{
    struct downstream *client = CONTAINER_OF(deadline, struct downstream, deadline);
    enum gateway_wait wait = deadline->wait;
    if (client->state == EXCHANGE && wait != GATEWAY_WAIT_SEND) {
        exchange_time_out(&client->exchange);
        check_exchange(client);
        client->progressed = true;
    } else if (wait != GATEWAY_WAIT_SEND && client->intake.bytes.size) {
        answer_problem(last_word(client), ANSWER_SLOW_CLIENT, "the request's %s came too slowly",
                       wait == GATEWAY_WAIT_HEAD ? "head" : "body");
        finish_request(client);
    } else {
        client->state = GONE;
    }
    settle(client);
}

void downstream_close_if_idle(struct desk_deadline *deadline)
{
    struct downstream *client = CONTAINER_OF(deadline, struct downstream, deadline);
    if (!client->intake.bytes.size && !client->outlet.conduit.readable)
        destroy(client);
}

void downstream_close(struct desk_deadline *deadline)
{
    destroy(CONTAINER_OF(deadline, struct downstream, deadline));
}
