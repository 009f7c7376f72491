/* Amounts as schedule/standing.h writes them, for people. */
#pragma once

#include "govern/assets.h"

/* One asset of a {gpu, cpu, mem}, in the units of struct assets; ASSETS_MOST where it is nil. */
int64_t amount_view_get(struct slice amounts, enum asset asset);

/* Appends "0.5", "64GiB", or "none" for ASSETS_MOST. */
void amount_view_format(struct buffer *out, int64_t amount, enum asset asset);
