/* The broker's /metrics page. */
#pragma once

#include "broker/state.h"

void metrics_write(const struct broker *broker, struct buffer *out);
