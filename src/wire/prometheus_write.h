/* Writes Prometheus' text format. */
#pragma once

#include "base/buffer.h"

#define PROMETHEUS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* `help` holds no backslash or newline. */
void prometheus_declare(struct buffer *out, const char *name, const char *type, const char *help);

/* `labels` are names and values in turn, ending with NULL; or NULL for none. */
void prometheus_put(struct buffer *out, const char *name, const char *const *labels, double number);

#define PROMETHEUS_LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Declares a metric that has one sample, and gives it. */
void prometheus_single(struct buffer *out, const char *name, const char *type, const char *help,
                       double number);
