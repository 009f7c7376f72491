/* TCP between the nodes. It stands in for net/watch, net/listener, net/dialer, net/socket and
 * net/tls, so net/channel and all above it are the product's own. */
#pragma once

#include "world.h"

/* What a broker is given to listen on. */
enum {
    NETWORK_LISTENER = 1 << 20
};

void network_begin(void);
void network_end(void);

bool network_reaches(const struct node *from, const struct node *to);

/* Nothing passes that way for so long. Connections outlive it, unless their silence is noticed. */
void network_block(const struct node *from, struct node *to, int64_t span_us);

/* Breaks one of a node's connections at some byte. If `is_silent`, neither end is told. */
void network_cut(const struct node *node, bool is_silent);

/* What the kernel does with a dead process's sockets. */
void network_abandon(const struct process *process, enum death death);

/* The broker whose message is being handled, as it was when it last wrote on that connection. */
struct sender {
    int64_t epoch;
    bool is_unaware; /* that its lease has been revoked */
};

struct sender network_sender(void);
