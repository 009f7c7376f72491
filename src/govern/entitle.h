/* Divides a group among its consumers, from the root down.
 *
 * Each child first gets its demand up to what it owns. The surplus goes by priority, and then by
 * weighted max-min fairness. An asset is divided by itself, but with each weight multiplied by how
 * much of that asset the consumer wants for each part of the one that it wants most. For the asset
 * that runs out first, that is dominant-resource fairness (Ghodsi et al., NSDI 2011). GPUs go
 * first, and work with GPUs then asks for CPUs and memory only as far as it got them. */
#pragma once

#include "govern/account.h"

/* Sets each account's `entitled` and `spare` from the leaves' planned use and `waiting`. */
void entitle(struct accounts *accounts);
