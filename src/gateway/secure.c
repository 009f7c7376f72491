#include "gateway/secure.h"

struct secure {
    const struct config *config;
};

struct secure *secure_create(const struct config *config, struct error *error)
{
    (void)error;
    struct secure *secure = MEMORY_NEW(struct secure);
    secure->config = config;
    return secure;
}

void secure_destroy(struct secure *secure)
{
    free(secure);
}
