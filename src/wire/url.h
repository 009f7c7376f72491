/* Where a server is: "http[s]://HOST[:PORT][/PATH]", or just "HOST:PORT". */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/slice.h"

struct url {
    char host[256];      /* a name or an address, IPv6 without its brackets */
    char authority[272]; /* as for a Host header */
    char path[256];      /* empty, or from a slash; never with a final slash */
    uint16_t port;       /* unless given, 80, or 443 with TLS */
    bool is_tls;
};

static inline const char *url_scheme(const struct url *url)
{
    return url->is_tls ? "https" : "http";
}

bool url_parse(struct slice text, struct url *url, struct error *error);

/* Whether a name or an address, as written, means this machine. */
bool url_host_is_loopback(const char *host);
