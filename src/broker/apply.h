/* Changing the live configuration. The broker reads the file, has the gateway read the same and
 * switch to it, and only then switches itself. So a change is made whole or not at all. */
#pragma once

#include "broker/call.h"

/* {path}, which is absolute. It answers {added, draining, removed, warnings}. */
call_handler_fn apply_config;
