#include "gateway/intake.h"

enum {
    LEAST_BYTES = 4 * 1024,
    /* Smaller buffers stay outside the budget, so large uploads cannot shut out small requests. */
    FREE_BYTES = 16 * 1024,
    MOST_SPARE_BYTES = 128 * 1024,
    MOST_READ_BYTES = 256 * 1024, /* in one turn */
};

static bool charge(struct intake *intake, struct desk *desk, size_t capacity)
{
    return hub_charge(desk->hub, &intake->charged, capacity > FREE_BYTES ? capacity : 0);
}

static bool resize(struct intake *intake, struct desk *desk, size_t capacity)
{
    if (!charge(intake, desk, capacity))
        return false;
    if (capacity != intake->bytes.capacity)
        intake->bytes.data = memory_resize(intake->bytes.data, capacity, 1);
    intake->bytes.capacity = capacity;
    return true;
}

void intake_free(struct intake *intake, struct desk *desk)
{
    struct buffer *bytes = &intake->bytes;
    charge(intake, desk, 0);
    bytes->size = 0;
    if (bytes->data && bytes->capacity <= MOST_SPARE_BYTES &&
        desk->spare_count < DESK_SPARE_BUFFERS)
        desk->spares[desk->spare_count++] = *bytes;
    else
        free(bytes->data);
    *intake = (struct intake){0};
}

static void compact(struct intake *intake)
{
    buffer_consume(&intake->bytes, intake->start);
    intake->start = 0;
}

/* A small request must not sit on a large buffer while it waits for its reply. */
static bool fit(struct intake *intake, struct desk *desk)
{
    size_t size = intake->bytes.size - intake->start;
    size_t capacity = intake->bytes.capacity;
    if (capacity > FREE_BYTES && size < capacity / 4) {
        compact(intake);
        capacity = size + LEAST_BYTES;
    }
    return resize(intake, desk, capacity);
}

/* The buffer grows with what has arrived, not with what was promised, so that a head alone cannot
 * take up the budget. */
static bool grow(struct intake *intake, struct desk *desk)
{
    size_t capacity = intake->bytes.capacity;
    capacity = !capacity ? LEAST_BYTES : capacity < MOST_SPARE_BYTES ? 4 * capacity : 2 * capacity;
    if (intake->head_size && capacity > intake->most)
        capacity = intake->most + LEAST_BYTES;
    return resize(intake, desk, capacity);
}

enum intake_result intake_read(struct intake *intake, struct desk *desk, struct conduit *conduit)
{
    if (!conduit->readable)
        return INTAKE_NOTHING;
    struct buffer *bytes = &intake->bytes;
    bool was_empty = !bytes->data;
    if (was_empty && desk->spare_count)
        *bytes = desk->spares[--desk->spare_count];
    compact(intake);
    if (bytes->size == bytes->capacity && !grow(intake, desk))
        return INTAKE_OVER_BUDGET;
    size_t room = bytes->capacity - bytes->size;
    ssize_t got = conduit_read(conduit, bytes->data + bytes->size,
                               room < MOST_READ_BYTES ? room : MOST_READ_BYTES);
    if (got <= 0) {
        if (was_empty)
            intake_free(intake, desk);
        return got ? INTAKE_ENDED : INTAKE_NOTHING;
    }
    bytes->size += (size_t)got;
    return !was_empty || fit(intake, desk) ? INTAKE_MORE : INTAKE_OVER_BUDGET;
}

enum http_progress intake_parse_head(struct intake *intake, struct http_head *head)
{
    return http_parse_request(slice_skip(buffer_slice(&intake->bytes), intake->start),
                              &intake->scanned, head);
}

void intake_start_body(struct intake *intake, const struct http_head *head, size_t limit)
{
    intake->head_size = intake->taken = head->size;
    intake->most = head->size + (head->framing == HTTP_CHUNKED ? limit : (size_t)head->length);
    http_body_start(&intake->body, head);
}

enum http_progress intake_take_body(struct intake *intake)
{
    char *request = intake->bytes.data + intake->start;
    struct slice rest = slice_skip(buffer_slice(&intake->bytes), intake->start + intake->taken);
    enum http_progress progress;
    do {
        struct slice piece;
        progress = http_body_next(&intake->body, &rest, &piece);
        char *place = request + intake->head_size + intake->body_size;
        if (piece.data != place)
            memmove(place, piece.data, piece.size);
        intake->body_size += piece.size;
    } while (progress == HTTP_INCOMPLETE && rest.size);
    intake->taken = (size_t)(rest.data - request);
    if (progress == HTTP_INCOMPLETE) {
        intake->taken = intake->head_size + intake->body_size;
        intake->bytes.size = intake->start + intake->taken;
    }
    return progress;
}

void intake_finish(struct intake *intake, struct desk *desk)
{
    intake->start += intake->taken;
    intake->head_size = intake->body_size = intake->taken = 0;
    if (intake->start == intake->bytes.size)
        intake_free(intake, desk);
    else
        fit(intake, desk);
}
