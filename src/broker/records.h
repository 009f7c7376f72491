/* Jobs as records in the store. For a job numbered ID, in 16 digits so that they sort:
 *
 *     job/ID/environment    sealed; deleted when the job ends
 *     job/ID/request        what was submitted
 *     job/ID/state          the outcome; written last, so a job exists exactly when this does
 *
 * Before the jobs of a batch comes environment/ID, {size, sealed}, for the first of them. While it
 * is there, they exist only if the last of them does. They are forgotten from the first on, and
 * exist only while that does. Once the newest job is forgotten, `last_job` keeps its id.
 *
 * Beside them, `history` holds consumers' past use and host/NAME a host. ledger/ledger.h lists the
 * records under usage/, and the broker's other files their own. */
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

/* Those that have changed. */
void records_save_hosts(struct journal *journal, struct scheduler *scheduler);

/* Forgets the jobs that have been kept for long enough. Precondition: no effect is left to take. */
void records_forget_old(struct journal *journal, struct scheduler *scheduler, int64_t now_ms);

void records_save_history(struct journal *journal, const struct scheduler *scheduler);

/* Takes records, in key order, into a scheduler, batches and a ledger that are empty. */
struct records_loader *records_begin(struct journal *journal, struct scheduler *scheduler,
                                     struct batches *batches, struct ledger *ledger,
                                     int64_t now_ms);

/* Its context is the loader. It refuses a key that it does not know. */
store_visit_fn records_take;

/* Frees the loader. If all records were taken, it tidies what a crash left half done. */
void records_end(struct records_loader *loader, bool is_whole);
