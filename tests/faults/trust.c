/* Stands in for certificates and TLS, which would take most of the time. Everyone is who they say;
 * tokens and enrolments are the product's own. */
#include <stdio.h>

#include "auth/authority.h"
#include "base/text.h"
#include "client/badge.h"
#include "net/socket.h"
#include "os/clock.h"
#include "world.h"

__typeof__(secret_load) __wrap_secret_load;

/* The brokers have the same files, as those that share a store must. */
bool __wrap_secret_load(const char *path, struct secret *secret, struct error *error)
{
    (void)error;
    memset(secret->text, slice_ends_with(slice_of(path), "/token") ? 'a' : 'c',
           sizeof(secret->text));
    secret->text[sizeof(secret->text) - 1] = '\0';
    return true;
}

struct authority {
    struct pin pin;
};

struct authority *authority_create(const struct secret *cluster_key,
                                   const struct broker_settings *settings, const char *const *hosts,
                                   struct error *error)
{
    (void)cluster_key, (void)settings, (void)hosts, (void)error;
    struct authority *authority = MEMORY_NEW(struct authority);
    memset(authority->pin.text, 'b', PIN_DIGITS);
    return authority;
}

void authority_destroy(struct authority *authority)
{
    free(authority);
}

const struct pin *authority_pin(const struct authority *authority)
{
    return &authority->pin;
}

const char *authority_pem(const struct authority *authority)
{
    return authority->pin.text;
}

struct tls *authority_accept(struct authority *authority, int fd)
{
    (void)authority;
    return tls_accept(NULL, fd);
}

bool authority_check(const struct authority *authority, const struct tls *tls, const char *host,
                     struct proof *proof, struct error *error)
{
    (void)authority, (void)tls, (void)error;
    *proof = (struct proof){.expires_at_ms = clock_wall_ms() + INT32_MAX};
    snprintf(proof->pin.text, sizeof(proof->pin.text), "%*s", PIN_DIGITS, host);
    return true;
}

char *authority_issue(struct authority *authority, const char *role, const char *host,
                      struct slice public_key_pem, struct proof *proof, struct error *error)
{
    (void)public_key_pem;
    authority_check(authority, NULL, host, proof, error);
    return text_format("for the %s of %s", role, host);
}

bool authority_check_host(struct slice host, struct error *error)
{
    return host.size || error_invalid(error, "it has no name");
}

struct tls_context *badge_tls(struct badge *badge, struct error *error)
{
    (void)error;
    return (struct tls_context *)badge;
}

bool badge_is_due(const struct badge *badge)
{
    (void)badge;
    return false;
}

char *badge_public_key(const struct badge *badge, enum badge_key which, struct error *error)
{
    (void)badge, (void)which, (void)error;
    world_fail("no certificate falls due");
}

bool badge_store_certificate(struct badge *badge, struct slice pem, struct error *error)
{
    (void)badge, (void)pem, (void)error;
    world_fail("no certificate falls due");
}

struct tls *tls_connect(struct tls_context *context, int fd, const char *host)
{
    (void)host;
    return tls_accept(context, fd);
}

void tls_destroy(struct tls *tls)
{
    (void)tls;
}

enum tls_status tls_finish(struct tls *tls)
{
    (void)tls;
    return TLS_DONE;
}

enum tls_fault tls_fault(const struct tls *tls)
{
    (void)tls;
    return TLS_FAULT_CONNECTION;
}

void tls_describe_fault(const struct tls *tls, char *room, size_t size)
{
    (void)tls;
    snprintf(room, size, "the connection was lost");
}

bool socket_peer_is_loopback(int fd)
{
    (void)fd;
    return false;
}

uid_t socket_peer_user(int fd)
{
    (void)fd;
    world_fail("nobody uses the local socket");
}

int socket_connect_local(const char *folder, const char *name, struct error *error)
{
    (void)folder, (void)name, (void)error;
    world_fail("nobody uses the local socket");
}
