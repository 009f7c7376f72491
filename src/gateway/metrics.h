/* The gateway's /metrics page. */
#pragma once

#include "gateway/desk.h"

void gateway_metrics_write(const struct desk *desk, struct buffer *out);
