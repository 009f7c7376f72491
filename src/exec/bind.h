/* Binds this process to the CPUs and memory nodes of a launch order. What it starts inherits them.
 */
#pragma once

#include "base/error.h"
#include "base/slice.h"

/* Fails, with a phrase that follows "it", unless it has all of its CPUs, and any memory policy of
 * "bind". The other policies are only wishes. */
bool bind_self(struct slice launch, struct error *error);
