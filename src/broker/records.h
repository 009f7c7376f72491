/* Jobs as records in the store. For a job numbered ID, in 16 digits so that they sort:
 *
 *     job/ID/environment    sealed; deleted when the job ends
 *     job/ID/request        what was submitted
 *     job/ID/state          the outcome; written last, so a job exists exactly when this does
 *
 * Before the jobs of a batch comes environment/ID, {size, sealed}, for the first of them. While it
 * is there, they exist only if the last of them does.
 *
 * Beside them, `history` holds consumers' past use, ledger/ledger.h lists the records under usage/,
 * and the broker's other files their own. */
#pragma once

#include "broker/batches.h"
#include "ledger/ledger.h"
#include "schedule/scheduler.h"
#include "store/journal.h"

void records_save_submission(struct journal *journal, const struct job *job);
void records_save_outcome(struct journal *journal, const struct job *job);

void records_save_batch(struct journal *journal, const struct batch *batch);

/* From the store and from the batches. */
void records_drop_batch(struct journal *journal, struct batches *batches, struct batch *batch);

void records_save_history(struct journal *journal, const struct scheduler *scheduler);

/* Takes records, in key order, into a scheduler, batches and a ledger that are empty. */
struct records_loader *records_begin(struct journal *journal, struct scheduler *scheduler,
                                     struct batches *batches, struct ledger *ledger,
                                     int64_t now_ms);

/* Its context is the loader. It refuses a key that it does not know. */
store_visit_fn records_take;

/* Frees the loader. If all records were taken, it tidies what a crash left half done. */
void records_end(struct records_loader *loader, bool is_whole);
