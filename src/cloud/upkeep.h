/* Follows each rental's host: it joins, idles, is drained, and is put out. */
#pragma once

#include "cloud/estate.h"

void upkeep_run(struct estate *estate);

/* Keeps each host for those whose budget pays for it. Do this whenever the policy is new. */
void upkeep_reserve_hosts(struct estate *estate);

/* Its provider has made it. It is returned at once if it cannot have that name. */
void upkeep_welcome(struct estate *estate, struct rental *rental);

/* It takes no more work, and is returned when it has none, or at that time. */
void upkeep_retire(struct estate *estate, struct rental *rental, const char *why, int64_t by_ms);

/* The same, for one that tutti would have kept. */
void upkeep_lose(struct estate *estate, struct rental *rental, const char *why, int64_t by_ms);

bool upkeep_is_idle(const struct machine *machine);
