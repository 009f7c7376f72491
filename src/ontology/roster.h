/* The entities of one kind: their names, and what they stand on. Private to the ontology.
 *
 * Clones share a roster, so a call that changes one takes its holder's pointer and may replace it.
 */
#pragma once

#include <stdint.h>

#include "base/slice.h"

#define ROSTER_NONE UINT32_MAX

struct roster *roster_create(void);
struct roster *roster_share(struct roster *roster);
void roster_drop(struct roster *roster);

uint32_t roster_count(const struct roster *roster);

/* Each gives a row, or ROSTER_NONE. */
uint32_t roster_find(const struct roster *roster, struct slice name);
uint32_t roster_host(const struct roster *roster, uint32_t row);

/* The name stays where it is even when the roster is replaced. */
const char *roster_name(const struct roster *roster, uint32_t row);
const uint32_t *roster_devices(const struct roster *roster, uint32_t row, size_t *count);

/* Precondition: the name is new. */
uint32_t roster_add(struct roster **holder, struct slice name);
void roster_set_host(struct roster **holder, uint32_t row, uint32_t host);
void roster_add_device(struct roster **holder, uint32_t row, uint32_t device);
void roster_clear_devices(struct roster **holder, uint32_t row);
