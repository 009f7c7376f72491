#include "client/locator.h"

#include <stdio.h>

#include "base/text.h"
#include "base/units.h"

static bool copy(char *room, size_t size, struct slice text)
{
    snprintf(room, size, "%.*s", SLICE_ARGS(text));
    return text.size < size;
}

bool locator_parse(struct slice text, struct locator *locator, struct error *error)
{
    int64_t user = 0;
    bool ok = url_parse(slice_cut(&text, ' '), &locator->address, error) &&
              copy(locator->socket, sizeof(locator->socket), slice_cut(&text, ' ')) &&
              units_parse_integer(slice_cut(&text, ' '), 0, UINT32_MAX, &user, error) &&
              copy(locator->pin.text, sizeof(locator->pin.text), slice_cut(&text, ' ')) &&
              copy(locator->ticket, sizeof(locator->ticket), text);
    locator->user = (uid_t)user;
    return ok || error_set(error, ERROR_FAILED, "the dispatcher's address is malformed");
}

char *locator_spell(const struct locator *locator)
{
    return text_format("%s %s %u %s %s", locator->address.authority, locator->socket, locator->user,
                       locator->pin.text, locator->ticket);
}
