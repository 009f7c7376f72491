#include "auth/ticket.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/units.h"

static struct secret sign(const struct secret *key, struct slice role, int64_t expires_at_ms,
                          struct slice user)
{
    struct buffer terms = {0};
    buffer_printf(&terms, "ticket:%.*s:%" PRId64 ":", SLICE_ARGS(role), expires_at_ms);
    buffer_append_slice(&terms, user);
    struct secret signature = secret_derive(key, buffer_slice(&terms));
    buffer_free(&terms);
    return signature;
}

char *ticket_write(const struct secret *key, const char *role, const char *user,
                   int64_t expires_at_ms)
{
    return text_format("%s:%" PRId64 ":%s:%s", role, expires_at_ms,
                       sign(key, slice_of(role), expires_at_ms, slice_of(user)).text, user);
}

bool ticket_check(const struct secret *key, struct slice role, struct slice ticket, int64_t now_ms,
                  struct slice *user, struct error *error)
{
    int64_t expires_at_ms = 0;
    bool is_formed =
        slice_equal(slice_cut(&ticket, ':'), role) &&
        units_parse_integer(slice_cut(&ticket, ':'), 0, INT64_MAX, &expires_at_ms, error);
    struct slice offered = slice_cut(&ticket, ':');
    struct secret signature = sign(key, role, expires_at_ms, ticket);
    *user = ticket;
    if (!is_formed || !secret_matches(&signature, offered))
        return error_set(error, ERROR_DENIED, "the ticket is not for this dispatcher");
    return !expires_at_ms || now_ms < expires_at_ms ||
           error_set(error, ERROR_DENIED,
                     "the ticket has expired; check that the brokers' clocks agree");
}
