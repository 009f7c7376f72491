/* The daemon's log: one line on standard error for each call, from any thread. Control characters
 * are escaped, so users' text cannot forge a line. */
#pragma once

#define log_info(...) log_line("info", __VA_ARGS__)
#define log_warning(...) log_line("warning", __VA_ARGS__)
#define log_error(...) log_line("error", __VA_ARGS__)

__attribute__((format(printf, 2, 3))) void log_line(const char *level, const char *format, ...);
