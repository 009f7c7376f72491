/* Writes records of any size to a store, in order and in batches.
 *
 * Puts and deletes gather into a change, which journal_seal() ends. A change that fits one commit
 * is atomic, and shares that commit with its neighbours. A larger one is split in order, so every
 * prefix of a change must leave a state that makes sense. A single record is always atomic. */
#pragma once

#include "base/list.h"
#include "store/store.h"

/* Raised, with a migration, whenever an older release could misread what this one writes. */
enum {
    JOURNAL_FORMAT = 1
};

/* A store that has this key is refused. */
#define JOURNAL_RESTORING_KEY "!restoring"

struct journal_waiter {
    void (*done)(struct journal_waiter *waiter, const struct error *error);
    /* The rest is private. */
    struct list link;
    uint64_t position;
};

/* Takes over the store. After a commit fails, every waiter gets the error and then `failed` is
 * called. Nothing may be written from then until journal_load() has succeeded. */
struct journal *journal_create(struct store *store,
                               void (*failed)(void *context, const struct error *error),
                               void *context);

/* Waiters get an error; what was not yet committed may be lost. */
void journal_destroy(struct journal *journal);

/* Begins a new epoch and visits every record, in key order. It may leave writes to be sealed. */
bool journal_load(struct journal *journal, store_visit_fn *visit, void *context,
                  struct error *error);

/* Ask before accepting new work. See struct store. */
bool journal_check_room(struct journal *journal, struct error *error);

int64_t journal_epoch(const struct journal *journal);
uint64_t journal_commit_count(const struct journal *journal);

/* Keys are copied, as are values. A key must start with a letter. */
void journal_put(struct journal *journal, const char *key, struct slice value);
void journal_delete(struct journal *journal, const char *key);
void journal_seal(struct journal *journal);

/* Calls the waiter when all that has been written is on disk: at once if it already is. Waiters
 * are called in the order in which they came. */
void journal_await(struct journal *journal, struct journal_waiter *waiter);

/* For a waiter that has been given to journal_await(), whether or not it has been called. */
void journal_forget(struct journal_waiter *waiter);
