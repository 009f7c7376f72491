/* A broker's part in the election, on a thread of its own, so that a busy loop keeps its lease.
 *
 * Each candidate keeps a key under a lease, and the one whose key is oldest leads. A key that is
 * the oldest stays so for as long as it exists, so its existence is the fence for every write.
 * Candidates read the keys several times a second. No watch is involved, so none can be lost. */
#pragma once

#include <uv.h>

#include "base/array.h"
#include "store/etcd_client.h"
#include "store/store.h"

#define ETCD_CLUSTER_KEY "cluster"

/* One unbroken time as the leader. */
struct etcd_term {
    int64_t number; /* from 1; 0 for one who does not lead */
    char key[32];   /* after the prefix */
    int64_t created_at_revision;
};

struct etcd_view {
    struct etcd_term term;
    ARRAY(char *) brokers; /* the next to lead first */
    bool first_leads;      /* the first of them is known to be the leader */
    struct error fault;    /* its code is 0 if there is none */
};

/* Sends `wake` with the first view, and whenever that has changed. All that it is given must
 * outlive it. */
struct etcd_election *etcd_election_start(const struct curl_library *curl,
                                          const struct store_settings *settings,
                                          const struct store_candidate *candidate, uv_async_t *wake,
                                          struct error *error);

/* Gives up the lease, waiting a second at most for etcd. Takes NULL. */
void etcd_election_stop(struct etcd_election *election);

/* Any thread may call these. The caller frees the view. */
struct etcd_view etcd_election_view(struct etcd_election *election);
bool etcd_election_leads(const struct etcd_election *election, int64_t term_number);

void etcd_view_free(struct etcd_view *view);
