#include "wire/url.h"

#include <ctype.h>
#include <stdio.h>

#include "base/units.h"

static bool holds_only(struct slice text, const char *punctuation)
{
    for (size_t i = 0; i < text.size; i++) {
        if (!isalnum((unsigned char)text.data[i]) &&
            (!text.data[i] || !strchr(punctuation, text.data[i])))
            return false;
    }
    return true;
}

static bool parse_authority(struct slice authority, struct url *url, struct error *error)
{
    struct slice rest = authority;
    struct slice host;
    bool bracketed = slice_starts_with(rest, "[") && memchr(rest.data, ']', rest.size);
    if (bracketed) {
        host = slice_skip(slice_cut(&rest, ']'), 1);
        if (slice_cut(&rest, ':').size)
            host.size = 0;
    } else {
        host = slice_cut(&rest, ':');
    }
    if (host.size == 0 || host.size >= sizeof(url->host) ||
        authority.size >= sizeof(url->authority) || !holds_only(host, bracketed ? ":.%" : ".-_"))
        return error_invalid(error, "the host is missing or malformed; write HOST:PORT");
    int64_t port = url->is_tls ? 443 : 80;
    if (rest.size && !units_parse_integer(rest, 0, UINT16_MAX, &port, error))
        return error_prefix(error, "bad port");
    for (size_t i = 0; i < rest.size; i++) {
        if (!isdigit((unsigned char)rest.data[i]))
            return error_invalid(error, "bad port: write it in digits alone");
    }
    url->port = (uint16_t)port;
    snprintf(url->host, sizeof(url->host), "%.*s", SLICE_ARGS(host));
    snprintf(url->authority, sizeof(url->authority), "%.*s", SLICE_ARGS(authority));
    return true;
}

bool url_parse(struct slice text, struct url *url, struct error *error)
{
    struct slice rest = slice_trim(text);
    url->is_tls = false;
    const char *mark = rest.size ? memmem(rest.data, rest.size, "://", 3) : NULL;
    if (mark) {
        struct slice scheme = {rest.data, (size_t)(mark - rest.data)};
        url->is_tls = slice_is_any_case(scheme, "https");
        if (!url->is_tls && !slice_is_any_case(scheme, "http"))
            return error_invalid(error, "only http:// and https:// URLs are supported, not %.*s://",
                                 SLICE_ARGS(scheme));
        rest = slice_skip(rest, scheme.size + 3);
    }
    struct slice authority = slice_cut(&rest, '/');
    if (authority.size && memchr(authority.data, '@', authority.size))
        return error_invalid(error, "a URL may not hold a user name or password");
    if (!parse_authority(authority, url, error))
        return false;
    while (slice_ends_with(rest, "/"))
        rest.size--;
    if (rest.size + 1 >= sizeof(url->path) || !holds_only(rest, "/-._~%:@+,="))
        return error_invalid(error, "a URL's path must be short and plain, with no space, ? or #");
    snprintf(url->path, sizeof(url->path), "%s%.*s", rest.size ? "/" : "", SLICE_ARGS(rest));
    return true;
}

bool url_host_is_loopback(const char *host)
{
    struct slice name = slice_of(host);
    if (slice_starts_with(name, "127."))
        return strspn(host, "0123456789.") == name.size;
    return slice_is(name, "::1") || slice_is_any_case(name, "localhost");
}
