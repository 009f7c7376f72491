#include "gateway/courier.h"

#include <unistd.h>

#include "auth/secret.h"
#include "base/list.h"
#include "base/text.h"
#include "ledger/calendar.h"
#include "net/ticker.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/log.h"
#include "wire/msgpack.h"

#define SPOOL_NAME "tokens.unsent"

enum {
    PERIOD_MS = 2000,
    SETTLING_MS = 1000,
    LINES_PER_CALL = 1000,
    MOST_SPOOL_BYTES = 1 << 30,
};

struct parcel {
    struct list link; /* among the owed or the sent, or neither once the broker has it all */
    struct token_line line;
    bool is_open;   /* it is some counter's, and may grow */
    bool has_grown; /* since it was sent */
};

/* What has been seen of one of the books' counters. */
struct counter_view {
    const struct books_counter *counter;
    uint64_t seen[TOKENS_COUNT];
    struct parcel *parcel; /* for this hour, or NULL */
};

struct courier {
    struct books *books;
    struct ticker *ticker;
    struct rpc *(*rpc_of)(void *context);
    void *context;
    struct token_line_id next_id;
    int64_t hour; /* in which the books were last read */
    ARRAY(struct counter_view) views;
    struct list owed;
    struct list sent; /* in the call that is under way */
    char *spool_path;
    struct buffer spool; /* the last run's lines, which some parcels borrow from */
    bool has_spool_file;
    bool is_spool_outdated;
    bool has_spool_failed;
    int64_t settle_by_ms; /* or 0 */
};

static struct parcel *add_parcel(struct courier *courier, const struct token_line *line)
{
    struct parcel *parcel = MEMORY_NEW(struct parcel);
    parcel->line = *line;
    list_append(&courier->owed, &parcel->link);
    return parcel;
}

static void close_parcels(struct courier *courier)
{
    ARRAY_EACH (view, &courier->views) {
        if (view->parcel && list_is_empty(&view->parcel->link))
            free(view->parcel);
        else if (view->parcel)
            view->parcel->is_open = false;
        view->parcel = NULL;
    }
}

static void add_count(struct courier *courier, struct counter_view *view, enum token_count count,
                      uint64_t more)
{
    if (!view->parcel) {
        struct token_line line = {courier->next_id, courier->hour,
                                  slice_of(view->counter->account->consumer),
                                  slice_of(view->counter->model)};
        courier->next_id.serial++;
        view->parcel = add_parcel(courier, &line);
    }
    struct parcel *parcel = view->parcel;
    if (__builtin_add_overflow(parcel->line.counts[count], more, &parcel->line.counts[count]))
        parcel->line.counts[count] = INT64_MAX;
    parcel->is_open = parcel->has_grown = courier->is_spool_outdated = true;
    if (list_is_empty(&parcel->link))
        list_append(&courier->owed, &parcel->link);
}

/* What is new belongs to the hour of the last reading, since one is taken as each hour ends. */
static void read_books(struct courier *courier)
{
    struct books *books = courier->books;
    pthread_mutex_lock(&books->lock);
    while (courier->views.count < books->counters.count)
        ARRAY_PUSH(&courier->views,
                   (struct counter_view){books->counters.items[courier->views.count]});
    pthread_mutex_unlock(&books->lock);
    ARRAY_EACH (view, &courier->views) {
        for (enum token_count count = 0; count < TOKENS_COUNT; count++) {
            uint64_t total = view->counter->counts[count];
            if (total != view->seen[count])
                add_count(courier, view, count, total - view->seen[count]);
            view->seen[count] = total;
        }
    }
    int64_t hour = clock_wall_ms() / CALENDAR_HOUR_MS;
    if (hour != courier->hour)
        close_parcels(courier);
    courier->hour = hour;
}

static void on_answered(void *context, struct slice result, const struct error *error)
{
    (void)result;
    struct courier *courier = context;
    for (struct list *node; (node = list_pop(&courier->sent));) {
        struct parcel *parcel = CONTAINER_OF(node, struct parcel, link);
        if (error || parcel->has_grown)
            list_append(&courier->owed, node);
        else if (!parcel->is_open)
            free(parcel);
    }
    if (!error)
        courier_send(courier);
}

void courier_send(struct courier *courier)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_answered};
    struct rpc *rpc = courier->rpc_of(courier->context);
    if (!rpc || !list_is_empty(&courier->sent))
        return;
    if (list_is_empty(&courier->owed)) {
        if (courier->has_spool_file)
            unlink(courier->spool_path);
        courier->has_spool_file = false;
        return;
    }
    struct buffer params = {0};
    struct msgpack_open lines =
        msgpack_begin_array(msgpack_field(msgpack_begin_map(&params), "lines"));
    for (size_t i = 0; i < LINES_PER_CALL && !list_is_empty(&courier->owed); i++) {
        struct parcel *parcel = CONTAINER_OF(list_pop(&courier->owed), struct parcel, link);
        parcel->has_grown = false;
        token_line_encode(&parcel->line, msgpack_item(lines));
        list_append(&courier->sent, &parcel->link);
    }
    rpc_call(rpc, "usage.tokens", buffer_slice(&params), &handlers, courier);
    buffer_free(&params);
}

static bool is_owing(const struct courier *courier)
{
    return !list_is_empty(&courier->owed) || !list_is_empty(&courier->sent);
}

static void write_spool(struct courier *courier)
{
    if (!courier->is_spool_outdated || !is_owing(courier))
        return;
    struct buffer lines = {0};
    LIST_EACH (struct parcel, parcel, &courier->owed, link)
        token_line_encode(&parcel->line, &lines);
    LIST_EACH (struct parcel, parcel, &courier->sent, link)
        token_line_encode(&parcel->line, &lines);
    struct error error;
    bool ok = file_publish(courier->spool_path, buffer_slice(&lines), FILE_SYNC, &error);
    if (!ok && !courier->has_spool_failed)
        log_error("gateway: tokens that the broker has yet to take will be lost if this stops: %s",
                  error.message);
    courier->has_spool_file |= ok;
    courier->has_spool_failed = courier->is_spool_outdated = !ok;
    buffer_free(&lines);
}

static void on_tick(void *context)
{
    struct courier *courier = context;
    bool is_held_up = is_owing(courier) || !courier->rpc_of(courier->context);
    read_books(courier);
    if (is_held_up)
        write_spool(courier);
    courier_send(courier);
    int64_t rest_of_hour_ms = (courier->hour + 1) * CALENDAR_HOUR_MS - clock_wall_ms();
    rest_of_hour_ms = rest_of_hour_ms > 0 ? rest_of_hour_ms : 0;
    ticker_once(courier->ticker, rest_of_hour_ms < PERIOD_MS ? rest_of_hour_ms : PERIOD_MS);
}

static void read_spool(struct courier *courier)
{
    struct error error;
    if (!file_read(courier->spool_path, MOST_SPOOL_BYTES, &courier->spool, &error)) {
        if (error.code != ERROR_NOT_FOUND)
            log_error("gateway: the last run's unsent tokens are not counted: %s", error.message);
        return;
    }
    courier->has_spool_file = true;
    struct token_line line;
    for (struct slice rest = buffer_slice(&courier->spool), map; rest.size;) {
        if (!msgpack_take(&rest, &map) || !token_line_decode(&line, map)) {
            log_error("gateway: %s is damaged, so some tokens are not counted",
                      courier->spool_path);
            return;
        }
        add_parcel(courier, &line);
    }
}

static int64_t random_run(void)
{
    struct secret random = secret_generate();
    int64_t run = 0;
    for (size_t i = 0; i < 15; i++)
        run = 16 * run + text_hex_digit(random.text[i]);
    return run;
}

struct courier *courier_start(uv_loop_t *loop, struct books *books, const char *state_dir,
                              struct rpc *(*rpc_of)(void *context), void *context)
{
    struct courier *courier = MEMORY_NEW(struct courier);
    *courier = (struct courier){books,
                                ticker_create(loop, on_tick, courier),
                                rpc_of,
                                context,
                                .next_id = {random_run()},
                                .hour = clock_wall_ms() / CALENDAR_HOUR_MS,
                                .spool_path = text_format("%s/" SPOOL_NAME, state_dir)};
    list_init(&courier->owed);
    list_init(&courier->sent);
    read_spool(courier);
    on_tick(courier);
    return courier;
}

bool courier_settle(struct courier *courier)
{
    if (!courier->settle_by_ms)
        courier->settle_by_ms = clock_steady_ms() + SETTLING_MS;
    read_books(courier);
    courier_send(courier);
    return !is_owing(courier) || !courier->rpc_of(courier->context) ||
           clock_steady_ms() >= courier->settle_by_ms;
}

void courier_stop(struct courier *courier)
{
    if (!courier)
        return;
    read_books(courier);
    write_spool(courier);
    close_parcels(courier);
    for (struct list *node; (node = list_pop(&courier->owed));)
        free(CONTAINER_OF(node, struct parcel, link));
    ticker_destroy(courier->ticker);
    ARRAY_FREE(&courier->views);
    buffer_free(&courier->spool);
    free(courier->spool_path);
    free(courier);
}
