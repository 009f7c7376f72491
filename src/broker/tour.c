#include "broker/tour.h"

#include "broker/overflow.h"

struct tour {
    struct broker *broker;
    const char *method;
    const struct tour_handlers *handlers;
    void *context;
    struct buffer params;
    char *peers;
    struct slice rest; /* of those */
    char *peer;        /* that is being called */
    struct rpc_stream *stream;
};

void tour_cancel(struct tour *tour)
{
    if (!tour)
        return;
    if (tour->stream)
        rpc_cancel(tour->stream);
    buffer_free(&tour->params);
    free(tour->peers);
    free(tour->peer);
    free(tour);
}

static bool call_next(struct tour *tour);

static void on_ended(void *context, struct slice result, const struct error *error)
{
    struct tour *tour = context;
    tour->stream = NULL;
    if (!tour->handlers->heard(tour->context, tour->peer, result, error) && call_next(tour))
        return;
    struct tour was = *tour;
    tour_cancel(tour);
    was.handlers->over(was.context);
}

static bool call_next(struct tour *tour)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_ended};
    while (tour->rest.size && !tour->stream) {
        free(tour->peer);
        tour->peer = slice_copy(slice_cut(&tour->rest, ','));
        struct rpc *rpc = overflow_rpc(tour->broker, tour->peer);
        if (rpc)
            tour->stream =
                rpc_call(rpc, tour->method, buffer_slice(&tour->params), &handlers, tour);
    }
    return tour->stream != NULL;
}

struct tour *tour_start(struct broker *broker, struct slice peers, const char *method,
                        struct slice params, const struct tour_handlers *handlers, void *context)
{
    struct tour *tour = MEMORY_NEW(struct tour);
    *tour = (struct tour){broker, method, handlers, context, .peers = slice_copy(peers)};
    tour->rest = slice_of(tour->peers);
    buffer_append_slice(&tour->params, params);
    if (call_next(tour))
        return tour;
    tour_cancel(tour);
    return NULL;
}
