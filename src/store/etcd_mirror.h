/* A standby's copy of the records, which a thread keeps up with the leader's writes. Reading them
 * all from etcd takes seconds once there are many, which a new leader cannot spare.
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

/* Visits the records as they now are in etcd, in key order: from the copy if there is one that can
 * be brought up to date, and else from etcd. No copy is left. It blocks. */
bool etcd_mirror_take(struct etcd_mirror *mirror, struct etcd_client *client, store_visit_fn *visit,
                      void *context, struct error *error);
