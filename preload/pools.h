/* The pools behind asynchronous allocations and graphs. They keep memory that the program has
 * freed, and give it up without a word, so they are charged for what the driver says they hold. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* While a graph is being captured, a look at a pool would spoil it, unless the thread has relaxed
 * its rules. This returns the mode to restore. Counting and measuring need it of their caller. */
int pools_relax(void);
void pools_restore(int mode);

/* Whether its memory is on the device, and so is charged. */
bool pools_count(void *pool);

/* One of the CUDA_POOL_ attributes, or 0. */
int64_t pools_measure(void *pool, int attribute);

/* Brings the charge up to date, of which `paid_bytes` has just been paid in advance. */
void pools_settle(int64_t paid_bytes);

/* Whether it holds just what it did then. */
bool pools_is_settled(void *pool);

/* Has them give up what is not in use. */
void pools_trim(void);
