/* Changing the live configuration, whole or not at all.
 *
 *     broker                                   gateway
 *     reads the text
 *                     -- config.prepare -->    reads the same text, and tries its new instances
 *     judges it, on the jobs as they are now
 *     switches, and stores the revision
 *                     -- config.commit  -->    switches, which cannot fail
 *
 * A refusal at any point before the broker switches leaves both as they were. One change is under
 * way at a time. */
#pragma once

#include "broker/call.h"

/* Each takes {path}, which is absolute, or {revision}, a string; the first also takes `yes`, which
 * lets it evict. Each answers in pieces (broker/inquiries.h) with a proposal's report, `applied`,
 * and the `revision` that is then in force. */
call_handler_fn apply_config, apply_preview;
