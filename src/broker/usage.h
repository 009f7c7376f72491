/* The usage ledger's place in the broker: its records go to the journal, and these calls reach it.
 */
#pragma once

#include "broker/call.h"
#include "ledger/ledger.h"

struct ledger *usage_create_ledger(struct journal *journal);

/* The rows are the items, and their total is the result. */
call_handler_fn usage_report;
call_handler_fn usage_list_attempts;

/* Takes a gateway's {lines: [...]}. The answer says that they are on disk. */
call_handler_fn usage_count_tokens;
