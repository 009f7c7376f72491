/* Calls that read the scheduler's state, or the revisions. */
#pragma once

#include "broker/call.h"

/* {consumer}, which may be left out. Its items are those of standings_describe(). */
call_handler_fn inquiries_list_consumers;

/* {request}. Its answer is that of plan_describe(). */
call_handler_fn inquiries_plan;

call_handler_fn inquiries_list_revisions;

/* {revision}, a string. It answers in pieces, with the revision and its `text`. */
call_handler_fn inquiries_get_revision;

/* Gives an answer of any size as binary items, for the caller to join into one value. */
void inquiries_answer_in_pieces(struct call *call, struct slice answer);
