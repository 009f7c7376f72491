#include "exec/pmi_hub.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/list.h"
#include "base/map.h"
#include "exec/pmi_link.h"
#include "exec/process.h"

enum {
    MAX_STRANGERS = 256, /* the oldest makes way; if it was a member, it dials again */
    MAX_STORED_BYTES_PER_RANK = 1 << 20,
    ENTRY_OVERHEAD_BYTES = 64,
    EVENTS_PER_TURN = 256, /* and then the shim sees to its own member */
};

struct guest {
    struct list node; /* among the strangers, or the members */
    struct pmi_link link;
    struct secret nonce;
    int64_t rank; /* -1 for a stranger */
    bool in_barrier;
};

struct entry {
    int64_t rank; /* which put it */
    size_t key_size;
    size_t value_size;
    char bytes[];
};

struct seat {
    bool has_joined;
    size_t stored_bytes;
};

struct pmi_hub {
    const struct pmi_gang *gang;
    int epoll_fd;
    int listener; /* -1 once all have joined */
    struct list strangers;
    struct list members;
    size_t stranger_count;
    struct seat *seats; /* by rank */
    int64_t joined;
    int64_t others_connected;
    int64_t in_barrier;
    int64_t gone_rank; /* the first to leave, or -1 */
    struct map entries;
};

static size_t cost_of(const struct entry *entry)
{
    return ENTRY_OVERHEAD_BYTES + entry->key_size + entry->value_size;
}

/* Returns why not, or NULL. */
static const char *store(struct pmi_hub *hub, int64_t rank, struct slice key, struct slice value)
{
    struct entry head = {rank, key.size, value.size};
    if (!key.size || key.size >= PMI_MAX_KEY_BYTES)
        return "invalid_key";
    if (!value.data || value.size >= PMI_MAX_VALUE_BYTES)
        return "invalid_value";
    if (hub->seats[rank].stored_bytes + cost_of(&head) > MAX_STORED_BYTES_PER_RANK)
        return "a_rank_may_store_1_MiB";
    struct entry *old = map_remove(&hub->entries, key);
    if (old)
        hub->seats[old->rank].stored_bytes -= cost_of(old);
    free(old);
    struct entry *entry = memory_zeroed(1, sizeof(head) + key.size + value.size);
    *entry = head;
    memcpy(entry->bytes, key.data, key.size);
    memcpy(entry->bytes + key.size, value.data, value.size);
    map_put(&hub->entries, (struct slice){entry->bytes, key.size}, entry);
    hub->seats[rank].stored_bytes += cost_of(entry);
    return NULL;
}

static void review_barrier(struct pmi_hub *hub)
{
    if (!hub->in_barrier || (hub->in_barrier < hub->gang->size && hub->gone_rank < 0))
        return;
    LIST_EACH (struct guest, guest, &hub->members, node) {
        if (guest->in_barrier && hub->gone_rank >= 0)
            pmi_link_send(&guest->link, "cmd=broken rank=%" PRId64, hub->gone_rank);
        else if (guest->in_barrier)
            pmi_link_send(&guest->link, "cmd=barrier_out rc=0");
        guest->in_barrier = false;
    }
    hub->in_barrier = 0;
}

static void free_guest(struct guest *guest)
{
    list_remove(&guest->node);
    pmi_link_close(&guest->link);
    free(guest);
}

static void dismiss(struct pmi_hub *hub, struct guest *guest)
{
    hub->stranger_count -= guest->rank < 0;
    hub->others_connected -= guest->rank > 0;
    if (hub->gone_rank < 0)
        hub->gone_rank = guest->rank;
    free_guest(guest);
    review_barrier(hub);
}

static bool admit(struct pmi_hub *hub, struct guest *guest, struct slice line)
{
    const struct pmi_gang *gang = hub->gang;
    int64_t rank = pmi_number(line, "rank", gang->size - 1, -1);
    struct secret proof = pmi_gang_prove(gang, "join", rank, slice_of(guest->nonce.text));
    if (rank < 0 || !secret_matches(&proof, pmi_field(line, "proof")) ||
        hub->seats[rank].has_joined)
        return false;
    guest->rank = rank;
    hub->seats[rank].has_joined = true;
    hub->stranger_count--;
    hub->others_connected += rank > 0;
    list_remove(&guest->node);
    list_append(&hub->members, &guest->node);
    if (++hub->joined == gang->size) {
        close(hub->listener);
        hub->listener = -1;
    }
    pmi_link_send(&guest->link, "cmd=welcome proof=%s",
                  pmi_gang_prove(gang, "welcome", rank, pmi_field(line, "nonce")).text);
    return true;
}

static bool answer(struct pmi_hub *hub, struct guest *guest, struct slice line)
{
    struct slice command = pmi_field(line, "cmd");
    if (slice_is(command, "put")) {
        const char *fault =
            store(hub, guest->rank, pmi_field(line, "key"), pmi_field(line, "value"));
        pmi_link_send(&guest->link, "cmd=put_result rc=%d msg=%s", fault ? -1 : 0,
                      fault ? fault : "success");
    } else if (slice_is(command, "get")) {
        const struct entry *entry = map_get(&hub->entries, pmi_field(line, "key"));
        if (entry)
            pmi_link_send(&guest->link, "cmd=get_result rc=0 msg=success value=%.*s",
                          (int)entry->value_size, entry->bytes + entry->key_size);
        else
            pmi_link_send(&guest->link, "cmd=get_result rc=-1 msg=key_not_found value=unknown");
    } else if (slice_is(command, "barrier_in") && !guest->in_barrier) {
        guest->in_barrier = true;
        hub->in_barrier++;
        review_barrier(hub);
    } else {
        return false;
    }
    return true;
}

static void hear(struct pmi_hub *hub, struct guest *guest)
{
    bool ok = pmi_link_read(&guest->link) == PMI_INPUT_READ;
    for (struct slice line; ok && pmi_link_next(&guest->link, &line);)
        ok = guest->rank < 0 ? admit(hub, guest, line) : answer(hub, guest, line);
    if (!ok)
        dismiss(hub, guest);
}

static bool watch(const struct pmi_hub *hub, int fd, struct guest *guest)
{
    return epoll_ctl(hub->epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {guest}}) ==
           0;
}

static bool greet(struct pmi_hub *hub, struct error *error)
{
    int fd = accept4(hub->listener, NULL, NULL, SOCK_CLOEXEC);
    bool is_full = fd < 0 && (errno == EMFILE || errno == ENFILE);
    if (is_full && !hub->stranger_count)
        return error_system(error, "cannot connect %" PRId64 " ranks; raise `ulimit -Hn`",
                            hub->gang->size);
    if (is_full || (fd >= 0 && hub->stranger_count == MAX_STRANGERS))
        dismiss(hub, CONTAINER_OF(hub->strangers.next, struct guest, node));
    if (fd < 0)
        return true;
    struct guest *guest = MEMORY_NEW(struct guest);
    *guest = (struct guest){.link = {fd}, .nonce = secret_generate(), .rank = -1};
    list_append(&hub->strangers, &guest->node);
    hub->stranger_count++;
    if (watch(hub, fd, guest))
        pmi_link_send(&guest->link, "cmd=challenge nonce=%s", guest->nonce.text);
    else
        dismiss(hub, guest);
    return true;
}

/* One event at a time, since handling one may free the guest of another. */
bool pmi_hub_serve(struct pmi_hub *hub, struct error *error)
{
    struct epoll_event event;
    for (int i = 0; i < EVENTS_PER_TURN && epoll_wait(hub->epoll_fd, &event, 1, 0) == 1; i++) {
        if (event.data.ptr)
            hear(hub, event.data.ptr);
        else if (!greet(hub, error))
            return false;
    }
    return true;
}

struct pmi_hub *pmi_hub_create(const struct pmi_gang *gang, struct error *error)
{
    process_raise_file_limit();
    struct pmi_hub *hub = MEMORY_NEW(struct pmi_hub);
    *hub = (struct pmi_hub){gang, epoll_create1(EPOLL_CLOEXEC), pmi_gang_listen(gang, error),
                            .seats = memory_zeroed((size_t)gang->size, sizeof(*hub->seats)),
                            .gone_rank = -1};
    list_init(&hub->strangers);
    list_init(&hub->members);
    if (hub->listener < 0 || !(watch(hub, hub->listener, NULL) ||
                               error_system(error, "cannot watch for the other ranks"))) {
        pmi_hub_destroy(hub);
        return NULL;
    }
    if (gang->mapping.size)
        store(hub, 0, SLICE("PMI_process_mapping"), gang->mapping);
    return hub;
}

void pmi_hub_destroy(struct pmi_hub *hub)
{
    if (!hub)
        return;
    LIST_EACH (struct guest, guest, &hub->strangers, node)
        free_guest(guest);
    LIST_EACH (struct guest, guest, &hub->members, node)
        free_guest(guest);
    MAP_EACH (entry, &hub->entries)
        free(entry->value);
    map_free(&hub->entries);
    if (hub->listener >= 0)
        close(hub->listener);
    if (hub->epoll_fd >= 0)
        close(hub->epoll_fd);
    free(hub->seats);
    free(hub);
}

int pmi_hub_fd(const struct pmi_hub *hub)
{
    return hub->epoll_fd;
}

bool pmi_hub_is_in_use(const struct pmi_hub *hub)
{
    return hub->others_connected > 0;
}

int64_t pmi_hub_first_absent(const struct pmi_hub *hub)
{
    for (int64_t rank = 0; rank < hub->gang->size; rank++) {
        if (!hub->seats[rank].has_joined)
            return rank;
    }
    return -1;
}
