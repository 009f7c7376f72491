/* The `metrics` section: the site's rules for turning metrics into values. */
#pragma once

#include "config/reader.h"

/* Adds to reader->config->metrics. The resources must have been declared. */
reader_function metrics_read;
