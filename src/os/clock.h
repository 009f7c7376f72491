#pragma once

#include <stdint.h>

/* Since the Unix epoch; it can step. For times that people see or that outlive the process. */
int64_t clock_wall_ms(void);

/* Since an arbitrary start; it never steps. For ages and timeouts. */
int64_t clock_steady_ms(void);
int64_t clock_steady_us(void);

/* What the local time is ahead of UTC, by the host's time zone or $TZ. */
int64_t clock_utc_offset_ms(void);
