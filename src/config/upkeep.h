/* The keys that say when hosts, devices and old jobs are given up. Each fills the governance. */
#pragma once

#include "config/reader.h"

reader_function upkeep_lost_after_read;
reader_function upkeep_health_read;
reader_function upkeep_history_read;
