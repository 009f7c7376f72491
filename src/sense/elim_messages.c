#include "sense/elim_messages.h"

#include "os/log.h"

enum {
    WINDOW_MS = 60000,
    LINES_PER_WINDOW = 20,
};

static void end_line(struct elim_messages *messages, int64_t now_ms)
{
    struct slice line = slice_trim((struct slice){messages->line, messages->size});
    messages->size = 0;
    if (line.size == 0)
        return;
    if (messages->window_lines == 0 || now_ms - messages->window_start_ms >= WINDOW_MS) {
        messages->window_start_ms = now_ms;
        messages->window_lines = 0;
    }
    messages->window_lines++;
    if (messages->window_lines <= LINES_PER_WINDOW)
        log_warning("%s: %.*s", messages->path, SLICE_ARGS(line));
    else if (messages->window_lines == LINES_PER_WINDOW + 1)
        log_warning("%s: dropping its messages beyond %d a minute", messages->path,
                    LINES_PER_WINDOW);
}

void elim_messages_take(struct elim_messages *messages, struct slice bytes, int64_t now_ms)
{
    for (size_t i = 0; i < bytes.size; i++) {
        if (bytes.data[i] == '\n')
            end_line(messages, now_ms);
        else if (messages->size < sizeof(messages->line))
            messages->line[messages->size++] = bytes.data[i];
    }
}
