/* Reading and writing the records in etcd. Every call blocks. Under the prefix:
 *
 *     cluster         whose store this is
 *     broker/LEASE    a candidate's address; see store/etcd_election.h
 *     head            "EPOCH COMMITS WRITER", which every load and commit moves on
 *     record/KEY      a record
 *
 * A write happens only if its leader's key still exists and the head is what that leader last saw.
 * So it happens at most once however often it is sent, and never after a later load. One that is
 * refused while the head is already what it would have made it is known to have happened. */
#pragma once

#include "store/etcd_election.h"
#include "store/writer.h"

#define ETCD_HEAD_KEY "head"
#define ETCD_RECORDS "record/"

struct etcd_head {
    char text[96]; /* empty if there is none */
    int64_t epoch;
    int64_t version; /* how often it has been written */
    int64_t written_at_revision;
    int64_t read_at_revision;
};

/* What a leader's next write depends on. */
struct etcd_fence {
    struct etcd_term term;
    int64_t epoch;
    int64_t commit_count;
    char head[sizeof((struct etcd_head){0}.text)];
};

bool etcd_records_read_head(struct etcd_client *client, struct etcd_head *head,
                            struct error *error);

/* As `check_cluster` of struct store. */
bool etcd_records_check_cluster(struct etcd_client *client, const char *cluster,
                                struct error *error);

/* Begins an epoch as `load` of struct store does, under the fence's term. */
bool etcd_records_begin(struct etcd_client *client, struct etcd_fence *fence, const char *cluster,
                        int64_t *epoch, struct error *error);
bool etcd_records_commit(struct etcd_client *client, struct etcd_fence *fence,
                         const struct store_commit *commit, struct error *error);

/* In pages, all at the revision at which it reads the head. */
bool etcd_records_scan(struct etcd_client *client, struct etcd_head *head, store_visit_fn *visit,
                       void *context, struct error *error);
