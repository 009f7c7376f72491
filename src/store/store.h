/* Durable records by key. This is all that a back end must provide, and the limits are etcd's, so
 * that what works on one back end works on every other. store/journal.h is built on it. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"
#include "base/slice.h"

/* etcd allows 128 and 1.5 MiB, which must also hold the fence and each key's prefix. */
enum {
    STORE_MAX_OPERATIONS = 127,
    STORE_MAX_COMMIT_BYTES = 1 << 20, /* keys and values together */
};

/* No key may appear twice in one commit. */
struct store_operation {
    const char *key;
    struct slice value; /* with no data, a delete */
};

/* Returning false stops the load with that error. */
typedef bool store_visit_fn(void *context, struct slice key, struct slice value,
                            struct error *error);

/* `error` is NULL once the commit is on disk. Otherwise it may or may not be: load again. */
typedef void store_done_fn(void *context, const struct error *error);

/* What a broker knows of the election. It lasts only for the call that is given it. */
struct store_standing {
    bool is_leader;
    const char *leader;         /* its address; NULL while none is known */
    const char *const *brokers; /* the addresses of all that stand, this one too */
    size_t broker_count;
    /* Why it cannot stand, or NULL. Only ERROR_UNAVAILABLE may pass by itself. */
    const struct error *fault;
};

struct store_candidate {
    /* HOST:PORT, at which others reach this broker. NULL is a restore, which is not listed among
     * the brokers, and whose load gives the store to its own cluster. */
    const char *address;
    /* From store_cluster_name(). A store serves only the cluster that first stood in it. */
    const char *cluster;
    /* Called from the loop on each change. A leader hears that it no longer is one before its lease
     * can have run out, and then stands again. */
    void (*changed)(void *context, const struct store_standing *standing);
    void *context;
};

struct store {
    /* Takes over as the one writer under a new epoch, beyond the store's last and the one in
     * `*epoch`, and visits every record in key order. It blocks, and no commit may be in flight. */
    bool (*load)(struct store *store, int64_t *epoch, store_visit_fn *visit, void *context,
                 struct error *error);

    /* Applies all of the operations or none, and none if a later epoch has begun. One commit is in
     * flight at a time; the operations last until `done` is called, from the loop. */
    void (*commit)(struct store *store, int64_t epoch, const struct store_operation *operations,
                   size_t count, store_done_fn *done, void *context);

    /* A commit in flight may or may not happen, and its `done` is not called. */
    void (*close)(struct store *store);

    /* NULL if the store has only one broker. Otherwise only the leader may load, and closing hands
     * the lead on at once. The candidate's strings must outlive the store. */
    void (*campaign)(struct store *store, const struct store_candidate *candidate);

    /* Visits every record as of one moment, in key order, and writes nothing. It blocks. Any thread
     * may call it, beside any call but `close`, and may cut it short by setting `*stop`, if there
     * is one. */
    bool (*scan)(struct store *store, const atomic_bool *stop, int64_t *epoch,
                 store_visit_fn *visit, void *context, struct error *error);

    /* Fails while so little room is left that it should go to the work that has been accepted
     * already. It is quick. NULL if the back end cannot tell. */
    bool (*check_room)(struct store *store, struct error *error);

    /* Whether the lead that `changed` last told of still holds, by the clock. A process that has
     * been held up may ask before that news reaches it. It is quick, and NULL if `campaign` is. */
    bool (*leads)(struct store *store);

    /* Fails if the store serves another cluster than that. It blocks; NULL if `campaign` is. */
    bool (*check_cluster)(struct store *store, const char *cluster, struct error *error);
};
