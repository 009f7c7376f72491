/* One rank, as its host's PMIx server has it:
 *
 *     client <---caller---> seat <---inner---> libpmix
 *                             +------link----> the rank's shim
 *
 * libpmix takes only connections that it has accepted itself, hence the relay. Besides PMI-1, the
 * link carries `cmd=leave` when the client has hung up, `cmd=print value=LINE` and `cmd=fail
 * value=WHY`. */
#pragma once

#include <poll.h>
#include <stdatomic.h>

#include "exec/pmi_link.h"

enum {
    PMIX_SEAT_POLLED = 3
};

struct pmix_seat {
    int64_t rank;
    struct pmi_link link;
    int ends[2];              /* the caller and the inner one; each may be -1 */
    struct buffer unsent[2];  /* read from that end */
    atomic_bool is_connected; /* libpmix has accepted the client */
    bool has_left;
};

/* The shim's side, and the server's. Each insists that the other is the same user, or root. */
bool pmix_seat_hand_over(int link, int64_t rank, int caller);
bool pmix_seat_accept(struct pmix_seat *seat, int listener);

/* Opens the inner connection, to a loopback port. Leaves the cause of a failure in errno. */
bool pmix_seat_connect(struct pmix_seat *seat, int port);

void pmix_seat_prepare(const struct pmix_seat *seat, struct pollfd polled[PMIX_SEAT_POLLED]);

/* Never blocks. False once the client or its shim has gone. */
bool pmix_seat_relay(struct pmix_seat *seat, const struct pollfd polled[PMIX_SEAT_POLLED]);

/* Has the shim add lines to the rank's standard error. */
void pmix_seat_print(struct pmix_seat *seat, struct slice text);

/* Waits for the shim's next reply, which lasts until the one after. It is empty if the shim has
 * gone. One thread at a time may wait. */
struct slice pmix_seat_await(struct pmix_seat *seat);

void pmix_seat_free(struct pmix_seat *seat);
