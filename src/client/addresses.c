#include "client/addresses.h"

#include "base/text.h"

static bool parse(struct slice text, struct url *url, struct error *error)
{
    if (!url_parse(text, url, error))
        return error_prefix(error, "'%s'", TEXT_SHOWN(text));
    const char *colon = strrchr(url->authority, ':');
    if (!colon || strchr(colon, ']'))
        url->port = 7400;
    return !url->path[0] ||
           error_invalid(error, "'%s': write HOST:PORT, with no path", TEXT_SHOWN(text));
}

static size_t find(const struct addresses *addresses, const struct url *url)
{
    size_t i = 0;
    while (i < addresses->all.count && (addresses->all.items[i].port != url->port ||
                                        strcmp(addresses->all.items[i].host, url->host) != 0))
        i++;
    return i;
}

bool addresses_add(struct addresses *addresses, struct slice list, struct error *error)
{
    do {
        struct url url;
        if (!parse(slice_trim(slice_cut(&list, ',')), &url, error))
            return false;
        if (find(addresses, &url) == addresses->all.count && addresses->all.count < ADDRESSES_MOST)
            ARRAY_PUSH(&addresses->all, url);
    } while (slice_trim(list).size);
    return true;
}

size_t addresses_find(const struct addresses *addresses, struct slice address)
{
    struct url url;
    return parse(address, &url, &(struct error){0}) ? find(addresses, &url) : addresses->all.count;
}

void addresses_spell(const struct addresses *addresses, struct buffer *out)
{
    ARRAY_EACH (url, &addresses->all)
        buffer_printf(out, "%s%s", url == addresses->all.items ? "" : ",", url->authority);
}
