#include "exec/streams.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "wire/msgpack.h"
#include "wire/output.h"

static void close_end(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static void resize(const struct streams *streams, struct slice map)
{
    struct winsize size = {(unsigned short)msgpack_get_int(map, "rows", 0),
                           (unsigned short)msgpack_get_int(map, "columns", 0)};
    if (streams->is_terminal && size.ws_row)
        ioctl(streams->ours[STDIN_FILENO], TIOCSWINSZ, &size);
}

static bool open_terminal(struct streams *streams, struct slice input)
{
    int master = streams->ours[0] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
    char path[64];
    if (master < 0 || unlockpt(master) != 0 || ptsname_r(master, path, sizeof(path)) != 0 ||
        (streams->ours[1] = fcntl(master, F_DUPFD_CLOEXEC, 0)) < 0)
        return false;
    for (int stream = 0; stream <= 2; stream++) {
        if ((streams->theirs[stream] = open(path, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0)
            return false;
    }
    struct termios settings;
    if (tcgetattr(master, &settings) == 0) {
        settings.c_iflag |= IUTF8; /* so that erasing takes back a whole character */
        tcsetattr(master, TCSANOW, &settings);
    }
    resize(streams, input);
    return true;
}

static bool open_pipe(struct streams *streams, int stream)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    streams->ours[stream] = ends[stream == STDIN_FILENO];
    streams->theirs[stream] = ends[stream != STDIN_FILENO];
    return fcntl(streams->ours[stream], F_SETFL, O_NONBLOCK) == 0;
}

bool streams_open(struct streams *streams, struct slice input)
{
    *streams = (struct streams){
        {-1, -1, -1}, {-1, -1, -1}, .is_terminal = msgpack_get_int(input, "rows", 0) > 0};
    if (streams->is_terminal)
        return open_terminal(streams, input);
    return (!input.size || open_pipe(streams, 0)) && open_pipe(streams, 1) && open_pipe(streams, 2);
}

void streams_close_theirs(struct streams *streams)
{
    for (int stream = 0; stream <= 2 && !streams->is_terminal; stream++)
        close_end(&streams->theirs[stream]);
}

void streams_close(struct streams *streams)
{
    for (int stream = 0; stream <= 2; stream++) {
        close_end(&streams->theirs[stream]);
        close_end(&streams->ours[stream]);
    }
}

/* Agents ignore SIGPIPE, and shims block it. */
void streams_feed(struct streams *streams, struct slice params, struct buffer *answer)
{
    int *fd = &streams->ours[STDIN_FILENO];
    struct slice bytes = msgpack_get_bytes(params, "bytes");
    int64_t offset = msgpack_get_int(params, "offset", 0);
    resize(streams, params);
    if (*fd >= 0 && offset >= 0 && offset <= streams->input_offset &&
        streams->input_offset - offset <= (int64_t)bytes.size) {
        bytes = slice_skip(bytes, (size_t)(streams->input_offset - offset));
        ssize_t written = bytes.size ? write(*fd, bytes.data, bytes.size) : 0;
        streams->input_offset += written > 0 ? written : 0;
        if (written < 0 ? errno != EAGAIN
                        : written == (ssize_t)bytes.size && msgpack_get_flag(params, "is_last"))
            close_end(fd);
    }
    struct msgpack_open map = msgpack_begin_map(answer);
    msgpack_put_int(msgpack_field(map, "offset"), streams->input_offset);
    msgpack_put_bool(msgpack_field(map, "is_closed"), *fd < 0);
}

ssize_t streams_read(const struct streams *streams, int stream, char *record)
{
    ssize_t got =
        read(streams->ours[stream], record + OUTPUT_HEADER_BYTES, OUTPUT_MAX_RECORD_BYTES);
    if (got <= 0)
        return got < 0 && errno == EAGAIN ? 0 : -1;
    output_write_header(record, stream, (size_t)got);
    return got;
}
