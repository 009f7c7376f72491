/* Stands in for what a cluster shows its peers, of which the simulated one has none. */
#include "auth/passport.h"
#include "world.h"

struct passport *passport_create(const struct secret *cluster_key, struct error *error)
{
    (void)cluster_key, (void)error;
    world_fail("there are no peers");
}

void passport_destroy(struct passport *passport)
{
    (void)passport;
}

const struct pin *passport_pin(const struct passport *passport)
{
    (void)passport;
    world_fail("there are no peers");
}

struct tls *passport_connect(const struct passport *passport, const char *authority_pin, int fd,
                             const char *host, struct error *error)
{
    (void)passport, (void)authority_pin, (void)fd, (void)host, (void)error;
    world_fail("there are no peers");
}

struct pin passport_shown(const struct tls *tls)
{
    (void)tls;
    world_fail("there are no peers");
}
