/* Reaching the dispatcher that a locator names. */
#include <unistd.h>

#include "client/locator.h"
#include "net/socket.h"

enum {
    GREETING_MS = 20000,
    SILENCE_S = 10,
};

int locator_connect_locally(const struct locator *locator)
{
    int fd = socket_connect_abstract(locator->socket);
    if (fd < 0 || socket_peer_user(fd) == locator->user)
        return fd;
    close(fd);
    return -1;
}

struct tls *locator_secure(const struct locator *locator, int fd, struct error *error)
{
    struct tls_context *context = tls_context_for_pin(&locator->pin, NULL, NULL, error);
    struct tls *tls = context ? tls_connect(context, fd, locator->address.host) : NULL;
    if (context && !tls)
        error_fill(error, ERROR_FAILED, "cannot begin TLS");
    tls_context_drop(context);
    if (tls)
        socket_detect_silence(fd, SILENCE_S, true);
    else
        close(fd);
    return tls;
}

bool locator_connect(const struct locator *locator, const char *role, const char *name,
                     struct client *client, struct error *error)
{
    struct tls *tls = NULL;
    struct slice hello;
    int fd = locator_connect_locally(locator);
    client->refused = false;
    if ((fd >= 0 ||
         ((fd = socket_connect_tcp(&locator->address, LOCATOR_PATIENCE_MS, error)) >= 0 &&
          (tls = locator_secure(locator, fd, error)))) &&
        client_greet(client, fd, tls, &(struct frame_hello){role, name, locator->ticket},
                     GREETING_MS, &hello, error))
        return true;
    if (client->connected && !client->refused && error->code == ERROR_UNAVAILABLE)
        error_fill(error, ERROR_UNAVAILABLE, "it does not answer");
    error->code = client->refused ? error->code : ERROR_UNAVAILABLE;
    client_close(client);
    return error_prefix(error, "the dispatcher at %s", locator->address.authority);
}
