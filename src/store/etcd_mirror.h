/* A copy of the records, which a thread keeps up with the leader's writes. Reading them all from
 * etcd takes seconds once there are many, and neither a new leader can spare that, nor one that had
 * to step down for a moment.
 *
 * No watch stays open. To catch up, it reads the head and replays etcd's history as far as that.
 * If the history has been compacted, or shows any gap, the copy is dropped and read anew. */
#pragma once

#include "store/etcd_client.h"
#include "store/store.h"

/* It is idle at first. All that it is given must outlive it. */
struct etcd_mirror *etcd_mirror_start(const struct curl_library *curl,
                                      const struct store_settings *settings, struct error *error);

/* Takes NULL. */
void etcd_mirror_stop(struct etcd_mirror *mirror);

/* Whether to keep up. It does not block. */
void etcd_mirror_follow(struct etcd_mirror *mirror, bool follows);

/* Visits the records as they now are in etcd, in key order. It blocks, and asks etcd through the
 * caller's client. */
bool etcd_mirror_visit(struct etcd_mirror *mirror, struct etcd_client *client,
                       store_visit_fn *visit, void *context, struct error *error);
