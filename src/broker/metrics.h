/* The broker's /metrics page. */
#pragma once

#include "broker/state.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

void metrics_write(const struct broker *broker, struct buffer *out);
