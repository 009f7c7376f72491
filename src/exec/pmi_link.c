#include "exec/pmi_link.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/units.h"

enum pmi_input pmi_link_read(struct pmi_link *link)
{
    struct buffer *input = &link->input;
    if (link->taken)
        buffer_consume(input, link->taken);
    link->taken = 0;
    size_t room = PMI_MAX_LINE_BYTES - input->size;
    if (!room)
        return PMI_INPUT_TOO_LONG;
    ssize_t got = recv(link->fd, buffer_reserve(input, room), room, MSG_DONTWAIT);
    if (got <= 0)
        return got < 0 && errno == EAGAIN ? PMI_INPUT_READ : PMI_INPUT_ENDED;
    input->size += (size_t)got;
    return input->size == PMI_MAX_LINE_BYTES && !slice_holds(buffer_slice(input), '\n')
               ? PMI_INPUT_TOO_LONG
               : PMI_INPUT_READ;
}

bool pmi_link_next(struct pmi_link *link, struct slice *line)
{
    struct slice rest = slice_skip(buffer_slice(&link->input), link->taken);
    if (!slice_holds(rest, '\n'))
        return false;
    *line = slice_cut(&rest, '\n');
    link->taken += line->size + 1;
    return true;
}

void pmi_link_send(struct pmi_link *link, const char *format, ...)
{
    struct buffer line = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&line, format, arguments);
    va_end(arguments);
    buffer_append_text(&line, "\n");
    if (link->fd >= 0 &&
        send(link->fd, line.data, line.size, MSG_DONTWAIT | MSG_NOSIGNAL) != (ssize_t)line.size)
        shutdown(link->fd, SHUT_RDWR);
    buffer_free(&line);
}

void pmi_link_close(struct pmi_link *link)
{
    if (link->fd >= 0)
        close(link->fd);
    buffer_free(&link->input);
    *link = (struct pmi_link){.fd = -1};
}

struct slice pmi_field(struct slice line, const char *key)
{
    while (line.size) {
        bool is_last = slice_starts_with(line, "value=");
        struct slice word = is_last ? line : slice_cut(&line, ' ');
        size_t size = strlen(key);
        if (word.size > size && word.data[size] == '=' && slice_starts_with(word, key))
            return slice_skip(word, size + 1);
        if (is_last)
            break;
    }
    return (struct slice){0};
}

int64_t pmi_number(struct slice line, const char *key, int64_t most, int64_t fallback)
{
    int64_t number;
    return units_parse_integer(pmi_field(line, key), 0, most, &number, &(struct error){0})
               ? number
               : fallback;
}
