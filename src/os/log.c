#include "os/log.h"

#include <time.h>
#include <unistd.h>

#include "base/text.h"
#include "os/clock.h"
#include "os/file.h"

void log_line(const char *level, const char *format, ...)
{
    struct buffer message = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&message, format, arguments);
    va_end(arguments);

    int64_t now_ms = clock_wall_ms();
    time_t seconds = now_ms / 1000;
    struct tm parts;
    char stamp[32];
    strftime(stamp, sizeof(stamp), "%FT%T", gmtime_r(&seconds, &parts));

    struct buffer line = {0};
    buffer_printf(&line, "%s.%03dZ %s: ", stamp, (int)(now_ms % 1000), level);
    text_append_printable(&line, buffer_slice(&message));
    buffer_append_text(&line, "\n");
    file_write_all(STDERR_FILENO, buffer_slice(&line));
    buffer_free(&line);
    buffer_free(&message);
}
