/* Changing the live configuration, whole or not at all.
 *
 *     broker                                   each gateway
 *     reads the text
 *                     -- config.prepare -->    reads it too, and tries its new instances
 *                     <--    an item    --     is ready
 *     judges it, on the jobs as they are now
 *     switches, and stores the revision
 *                     -- config.commit  -->    switches, which cannot fail
 *                     <--  prepare ends --
 *
 * A gateway in the broker's process gets the file's text and path, and any other a bundle
 * (config/bundle.h); config.text carries all but the last piece. It drops the change if
 * config.prepare is cancelled or its connection is lost.
 *
 * A refusal, or a caller who leaves, before the broker switches leaves all as they were. One change
 * is under way at a time. */
#pragma once

#include "broker/call.h"

/* Each takes what proposal_read() does; the first also takes `yes`, which
 * lets it evict. Each answers in pieces (broker/inquiries.h) with a proposal's report, `applied`,
 * the `revision` that is then in force, and the gateways that are `lagging`. */
call_handler_fn apply_config, apply_preview;
