#include "sense/scrape.h"

#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/log.h"

enum {
    FAILURES_BORNE = 3,
    LEAST_GRACE_MS = 1000,
    TIMEOUT_MS = 2000,
    ABSENT_INTERVAL_MS = 1000, /* spares the log of a server that has no such page */
};

struct scrape {
    uv_timer_t pace;
    uv_timer_t expiry;
    struct scrape_options options;
    char *name;
    struct fetch *fetch;
    struct metric_reader *reader;
    unsigned failures; /* in a row, up to FAILURES_BORNE, at which they are logged */
    bool with_slash;
    bool stopped;
};

static struct metric_readings read_page(struct scrape *scrape, struct slice page)
{
    return metric_reader_read(scrape->reader, page, (int64_t)uv_now(scrape->pace.loop));
}

static void on_expiry(uv_timer_t *timer)
{
    struct scrape *scrape = CONTAINER_OF(timer, struct scrape, expiry);
    struct metric_readings readings = read_page(scrape, SLICE(""));
    if (readings.count)
        scrape->options.take(scrape->options.context, readings.items, readings.count);
}

static void note_failure(struct scrape *scrape, const char *problem, const char *advice)
{
    if (scrape->failures < FAILURES_BORNE && ++scrape->failures == FAILURES_BORNE)
        log_warning("%s has no metrics: %s%s%s", scrape->name, problem, advice ? "; " : "",
                    advice ? advice : "");
}

static struct metric_readings take_page(struct scrape *scrape, struct slice page)
{
    struct metric_readings readings = read_page(scrape, page);
    if (!readings.known) {
        note_failure(scrape, "its page has none that tutti knows",
                     "add rules under metrics in the configuration");
        return readings;
    }
    if (scrape->failures == FAILURES_BORNE)
        log_info("%s has metrics again", scrape->name);
    scrape->failures = 0;
    /* The first failed interval starts only when the next page is due. */
    uint64_t interval_ms = (uint64_t)scrape->options.interval_ms;
    uint64_t grace_ms = FAILURES_BORNE * interval_ms;
    uv_timer_start(&scrape->expiry, on_expiry,
                   interval_ms + (grace_ms > LEAST_GRACE_MS ? grace_ms : LEAST_GRACE_MS), 0);
    return readings;
}

static void on_page(void *context, const struct fetch_result *result)
{
    struct scrape *scrape = context;
    struct metric_readings readings = {0};
    bool absent = result->status == 404 || result->status == 501;
    if (result->status == 200)
        readings = take_page(scrape, result->body);
    else if (fetch_wants_key(result))
        note_failure(scrape, result->problem, scrape->options.key_advice);
    else
        note_failure(scrape, result->problem, absent ? scrape->options.advice : NULL);
    /* Python servers that mount their page as an application redirect to "/metrics/". */
    if (result->status / 100 == 3 || (absent && scrape->with_slash))
        scrape->with_slash = !scrape->with_slash;
    bool slow = absent && scrape->failures == FAILURES_BORNE &&
                scrape->options.interval_ms < ABSENT_INTERVAL_MS;
    uv_timer_set_repeat(&scrape->pace,
                        slow ? ABSENT_INTERVAL_MS : (uint64_t)scrape->options.interval_ms);

    bool answered = result->outcome == FETCH_ANSWERED;
    scrape->options.take(scrape->options.context, readings.items, readings.count);
    if (!scrape->stopped && scrape->options.tried)
        scrape->options.tried(scrape->options.context, answered);
}

static void on_pace(uv_timer_t *timer)
{
    struct scrape *scrape = CONTAINER_OF(timer, struct scrape, pace);
    if (fetch_is_busy(scrape->fetch))
        return;
    if (scrape->options.began)
        scrape->options.began(scrape->options.context);
    if (scrape->stopped)
        return;
    char path[64];
    snprintf(path, sizeof(path), "%s%s", scrape->options.path, scrape->with_slash ? "/" : "");
    fetch_get(scrape->fetch,
              &(struct fetch_request){path, "text/plain;version=0.0.4,*/*;q=0.1",
                                      METRIC_MAX_PAGE_BYTES, TIMEOUT_MS, on_page, scrape});
}

void scrape_resume(struct scrape *scrape)
{
    if (!uv_is_active((uv_handle_t *)&scrape->pace))
        uv_timer_start(&scrape->pace, on_pace, 0, (uint64_t)scrape->options.interval_ms);
}

void scrape_pause(struct scrape *scrape)
{
    uv_timer_stop(&scrape->pace);
    fetch_cancel(scrape->fetch);
    if (scrape->failures < FAILURES_BORNE)
        scrape->failures = 0;
}

struct scrape *scrape_start(uv_loop_t *loop, const struct scrape_options *options)
{
    struct scrape *scrape = MEMORY_NEW(struct scrape);
    scrape->options = *options;
    scrape->name = text_copy(options->name);
    scrape->fetch = fetch_create(loop, &options->server);
    scrape->reader = metric_reader_create(options->map, options->source);
    uv_timer_init(loop, &scrape->pace);
    uv_timer_init(loop, &scrape->expiry);
    scrape_resume(scrape);
    return scrape;
}

static void free_scrape(uv_handle_t *handle)
{
    struct scrape *scrape = CONTAINER_OF(handle, struct scrape, expiry);
    metric_reader_destroy(scrape->reader);
    free(scrape->name);
    free(scrape);
}

static void close_expiry(uv_handle_t *handle)
{
    uv_close((uv_handle_t *)&CONTAINER_OF(handle, struct scrape, pace)->expiry, free_scrape);
}

void scrape_stop(struct scrape *scrape)
{
    scrape->stopped = true;
    fetch_destroy(scrape->fetch);
    uv_timer_stop(&scrape->expiry);
    uv_close((uv_handle_t *)&scrape->pace, close_expiry);
}
