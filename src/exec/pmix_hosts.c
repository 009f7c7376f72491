/* A host's data lies under the keys pmix.LEADER.0, pmix.LEADER.1, ..., in base64, and the piece
 * that is short is the last. Its seats take turns to put them, since each rank may store only so
 * much. */
#include "exec/pmix_hosts.h"

#include <assert.h>
#include <inttypes.h>
#include <openssl/evp.h>

#include "base/text.h"
#include "base/units.h"

enum {
    PIECE_BYTES = (PMI_MAX_VALUE_BYTES - 1) / 4 * 3
};

static bool await_success(struct pmix_seat *seat, struct slice *reply, struct error *error)
{
    *reply = pmix_seat_await(seat);
    if (!reply->size)
        return error_set(error, ERROR_UNAVAILABLE, "rank %" PRId64 " has ended", seat->rank);
    return slice_is(pmi_field(*reply, "rc"), "0") ||
           error_set(error, ERROR_FAILED, "the ranks could not share their addresses: %s",
                     TEXT_SHOWN(pmi_field(*reply, "msg")));
}

static bool await_all(struct pmix_hosts *hosts, struct error *error)
{
    struct slice reply;
    for (size_t i = 0; i < hosts->seat_count; i++) {
        if (!await_success(&hosts->seats[i], &reply, error))
            return false;
    }
    return true;
}

static bool barrier(struct pmix_hosts *hosts, struct error *error)
{
    for (size_t i = 0; i < hosts->seat_count; i++)
        pmi_link_send(&hosts->seats[i].link, "cmd=barrier_in");
    return await_all(hosts, error);
}

static bool publish(struct pmix_hosts *hosts, struct slice data, struct error *error)
{
    for (size_t piece = 0, size = PIECE_BYTES; size == PIECE_BYTES; piece++) {
        struct pmix_seat *seat = &hosts->seats[piece % hosts->seat_count];
        unsigned char text[PMI_MAX_VALUE_BYTES];
        struct slice reply;
        size = data.size < PIECE_BYTES ? data.size : PIECE_BYTES;
        EVP_EncodeBlock(text, (const unsigned char *)data.data, (int)size);
        data = slice_skip(data, size);
        pmi_link_send(&seat->link, "cmd=put key=pmix.%" PRId64 ".%zu value=%s", hosts->leader,
                      piece, text);
        if (!await_success(seat, &reply, error))
            return false;
    }
    return barrier(hosts, error);
}

static bool fetch(struct pmix_hosts *hosts, int64_t leader, struct buffer *out, struct error *error)
{
    int size = PIECE_BYTES;
    for (size_t piece = 0; size == PIECE_BYTES; piece++) {
        struct slice reply;
        pmi_link_send(&hosts->seats->link, "cmd=get key=pmix.%" PRId64 ".%zu", leader, piece);
        if (!await_success(hosts->seats, &reply, error))
            return false;
        struct slice text = pmi_field(reply, "value");
        size = EVP_DecodeBlock((unsigned char *)buffer_reserve(out, PMI_MAX_LINE_BYTES),
                               (const unsigned char *)text.data, (int)text.size);
        size -= slice_ends_with(text, "=") + slice_ends_with(text, "==");
        if (size < 0)
            return error_set(error, ERROR_FAILED, "what rank %" PRId64 " shared is garbled",
                             leader);
        out->size += (size_t)size;
    }
    return true;
}

/* The second barrier keeps the next round from replacing what a slow host has yet to read. */
bool pmix_hosts_gather(struct pmix_hosts *hosts, struct slice ours, struct buffer *all,
                       struct error *error)
{
    if (hosts->leaders.count == 1) {
        buffer_append_slice(all, ours);
        return true;
    }
    if (!publish(hosts, ours, error))
        return false;
    ARRAY_EACH (leader, &hosts->leaders) {
        if (!fetch(hosts, *leader, all, error))
            return false;
    }
    return barrier(hosts, error);
}

/* libpmix knows its own host by name, and so no other may have that name. */
static void add_host(struct pmix_hosts *hosts, int64_t leader, const char *own_name,
                     struct slice card, bool *is_placed, int64_t size)
{
    struct slice name = slice_cut(&card, ' ');
    buffer_printf(&hosts->node_map, "%s%.*s", leader ? "," : "", SLICE_ARGS(name));
    if (leader != hosts->leader && slice_is(name, own_name))
        buffer_printf(&hosts->node_map, "-%" PRId64, leader);
    buffer_printf(&hosts->proc_map, "%s%.*s", leader ? ";" : "", SLICE_ARGS(card));
    ARRAY_PUSH(&hosts->leaders, leader);
    for (int64_t rank;
         units_parse_integer(slice_cut(&card, ','), 0, size - 1, &rank, &(struct error){0});)
        is_placed[rank] = true;
}

/* Each host's card lists its ranks, so the lowest rank on no card so far leads the next host. */
bool pmix_hosts_meet(struct pmix_hosts *hosts, const char *name, struct slice ranks, int64_t size,
                     struct error *error)
{
    assert(hosts->seat_count);
    hosts->leader = size;
    for (size_t i = 0; i < hosts->seat_count; i++)
        hosts->leader = hosts->seats[i].rank < hosts->leader ? hosts->seats[i].rank : hosts->leader;
    bool *is_placed = memory_zeroed((size_t)size, sizeof(*is_placed));
    struct buffer card = {0};
    buffer_printf(&card, "%s %.*s", name, SLICE_ARGS(ranks));
    bool ok = await_all(hosts, error) && publish(hosts, buffer_slice(&card), error);
    for (int64_t rank = 0; ok && rank < size; rank++) {
        card.size = 0;
        if (!is_placed[rank] && (ok = fetch(hosts, rank, &card, error)))
            add_host(hosts, rank, name, buffer_slice(&card), is_placed, size);
    }
    buffer_free(&card);
    free(is_placed);
    return ok && barrier(hosts, error);
}

void pmix_hosts_free(struct pmix_hosts *hosts)
{
    for (size_t i = 0; i < hosts->seat_count; i++)
        pmix_seat_free(&hosts->seats[i]);
    free(hosts->seats);
    ARRAY_FREE(&hosts->leaders);
    buffer_free(&hosts->node_map);
    buffer_free(&hosts->proc_map);
}
