/* Calling a broker from a command: blocking, and with no event loop to set up. */
#pragma once

#include "net/tls.h"
#include "wire/frame.h"

#define CLIENT_SOCKET_NAME "broker.sock"

/* What these point at must outlive the client. */
struct client_target {
    const char *state_dir; /* of a local broker, used unless there is an address */
    const char *address;   /* or several, with commas between */
    const char *token;     /* one that pins the brokers' authority brings TLS with it */
    /* For an agent or a gateway; else NULL. */
    const char *role;
    const char *name;
    struct tls_context *tls;
};

/* A copy of `given`, or if that is NULL, the environment's folder. The caller frees it. */
char *client_state_dir(const char *given, struct error *error);

/* Takes from the environment what a user's target leaves out. The caller frees *state_dir, which
 * the target then points at. */
bool client_complete_target(struct client_target *target, char **state_dir, struct error *error);

/* A client is ready to connect once it is zeroed but for `target` and `interrupt_fd`. */
struct client {
    struct client_target target;
    int interrupt_fd; /* client_next() returns when this is readable; or -1 */
    bool refused;     /* the broker itself turned down this connection, or the last client_call() */
    /* The rest is private. */
    int fd;
    struct tls *tls;
    bool awaits_handshake;
    bool connected;
    bool has_rivals;      /* another broker may take over from this one */
    uint32_t ping_stream; /* 0 unless one is unanswered */
    uint32_t last_stream;
    struct buffer input;
    size_t taken; /* of `input` */
    struct buffer output;
    size_t sent; /* of `output` */
};

/* Finds the leader, and waits a while for one if the brokers are choosing.
 * ERROR_UNAVAILABLE, here and below, means that the broker is away, and may be tried again. */
bool client_connect(struct client *client, struct error *error);

/* Safe to repeat, and the client may connect again. */
void client_close(struct client *client);

/* Opens a stream, and returns its number. The call goes out with the next client_next(). */
uint32_t client_start(struct client *client, const char *method, struct slice params);

/* Sends what it can of that now, without waiting. */
void client_flush(struct client *client);

/* Waits for an ITEM, END or FAIL, whose payload lasts until the next call, and renews the credit
 * that an ITEM used. An interruption gives a frame of stream 0. */
bool client_next(struct client *client, struct frame *frame, struct error *error);

/* One whole call. The items, and the result, are appended to buffers that may be NULL. */
bool client_call(struct client *client, const char *method, struct slice params,
                 struct buffer *items, struct buffer *result, struct error *error);

/* For a caller that waits on `fd` itself. The first reads what has come, and is false once no more
 * can. The second takes a frame from that, which lasts until the next read. */
bool client_receive(struct client *client, struct error *error);
enum frame_status client_take_frame(struct client *client, struct frame *frame);

/* For client/seek.c: takes over a connection, greets, and waits for the greeting in return, which
 * lasts until the next call. */
bool client_greet(struct client *client, int fd, struct tls *tls, const struct frame_hello *hello,
                  int timeout_ms, struct slice *answer, struct error *error);
