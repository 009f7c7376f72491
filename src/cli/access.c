/* token, audit, fleet and revoke: who may come in, and what they have done. */
#include "base/text.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "cli/session.h"

/* Each of the command's own flags that was given is the parameter of the same name. */
static struct msgpack_open pass_flags(const struct invocation *invocation, struct buffer *params)
{
    struct msgpack_open map = msgpack_begin_map(params);
    for (const struct own_flag *flag = invocation->command->own_flags; flag && flag->name; flag++) {
        struct buffer all = {0};
        ARRAY_EACH (given, &invocation->own_values) {
            if (strcmp(given->name, flag->name) == 0)
                buffer_printf(&all, "%s%s", all.size ? "," : "", given->value);
        }
        if (all.size)
            msgpack_put_string(msgpack_field(map, flag->name), buffer_slice(&all));
        buffer_free(&all);
    }
    return map;
}

static void show(const struct invocation *invocation, struct slice rows, const char *columns)
{
    if (invocation->json)
        print_json_list(rows);
    else
        print_rows(rows, columns);
}

static int list(const struct invocation *invocation, const char *method, const char *columns,
                struct error *error)
{
    struct buffer params = {0}, rows = {0};
    pass_flags(invocation, &params);
    bool ok = session_call_once(invocation, method, buffer_slice(&params), &rows, NULL, error);
    if (ok)
        show(invocation, buffer_slice(&rows), columns);
    buffer_free(&rows);
    buffer_free(&params);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

/* Calls the method for each operand from the first, and shows what it has done, even if one fails.
 */
static int revoke_each(const struct invocation *invocation, size_t first, const char *method,
                       const char *columns, struct error *error)
{
    struct buffer params = {0}, rows = {0}, result = {0};
    bool ok = true;
    for (size_t i = first; ok && i < invocation->operands.count;
         i++, params.size = result.size = 0) {
        msgpack_put_text(msgpack_field(pass_flags(invocation, &params), "id"),
                         invocation->operands.items[i]);
        ok = session_call_once(invocation, method, buffer_slice(&params), &rows, &result, error);
        if (msgpack_is(buffer_slice(&result), MSGPACK_MAP))
            buffer_append_slice(&rows, buffer_slice(&result));
    }
    if (rows.size)
        show(invocation, buffer_slice(&rows), columns);
    buffer_free(&result);
    buffer_free(&rows);
    buffer_free(&params);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

static int create_token(const struct invocation *invocation, struct error *error)
{
    struct buffer params = {0}, result = {0};
    pass_flags(invocation, &params);
    bool ok =
        session_call_once(invocation, "tokens.create", buffer_slice(&params), NULL, &result, error);
    if (ok && invocation->json)
        print_json(buffer_slice(&result));
    else if (ok)
        printf("%.*s\n", SLICE_ARGS(msgpack_get_bytes(buffer_slice(&result), "token")));
    buffer_free(&result);
    buffer_free(&params);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

static int command_token(struct invocation *invocation, struct error *error)
{
    static const char columns[] = "ID=id,STATE=state,ROLE=role,USER=user,CONSUMERS=consumers,HOSTS="
                                  "hosts,EXPIRES=expires_at,NOTE=note";
    struct slice verb = slice_of(invocation->operands.items[0]);
    bool has_ids = invocation->operands.count > 1;
    if (slice_is(verb, "create") && !has_ids)
        return create_token(invocation, error);
    if (invocation->own_values.count && !slice_is(verb, "create"))
        error_invalid(error, "--%s is only for `tutti token create`",
                      invocation->own_values.items[0].name);
    else if (slice_is(verb, "list") && !has_ids)
        return list(invocation, "tokens.list", columns, error);
    else if (slice_is(verb, "revoke") && has_ids)
        return revoke_each(invocation, 1, "tokens.revoke", columns, error);
    else
        error_invalid(error, "write `tutti token create --role ROLE`, `tutti token list` or `tutti "
                             "token revoke ID...`");
    return COMMAND_FAILED;
}

static int command_audit(struct invocation *invocation, struct error *error)
{
    return list(invocation, "audit.list",
                "N=number,AT=at,USER=user,VIA=via,TOKEN=token,ACTION=action,SUBJECT=subject",
                error);
}

#define FLEET_COLUMNS                                                                              \
    "ROLE=role,NAME=name,STATE=state,RELEASE=release,AUTHORITY=authority,EXPIRES=expires_at"

static int command_fleet(struct invocation *invocation, struct error *error)
{
    return list(invocation, "fleet.list", FLEET_COLUMNS, error);
}

static int command_revoke(struct invocation *invocation, struct error *error)
{
    return revoke_each(invocation, 0, "fleet.revoke", FLEET_COLUMNS, error);
}

static const struct own_flag token_flags[] = {
    {"role", "ROLE", "viewer, user or admin; or agent or gateway, to join"},
    {"user", "ACCOUNT", "the Unix account that its jobs run as"},
    {"consumers", "PATH,...", "whose shares a user may spend, with all below them (/default)",
     .repeats = true},
    {"hosts", "NAMES", "the names that may join with it, as in 'gpu[01-16]' or 'spot-*'",
     .repeats = true},
    {"expires", "DURATION", "from now, or never (90d; 1d to join)"},
    {"note", "TEXT", "what it is for"},
    {NULL},
};

static const struct own_flag audit_flags[] = {
    {"user", "ACCOUNT", "only what that account did"},
    {"action", "WORD", "only actions that start so, such as tokens or jobs.cancel"},
    {"after", "N", "only entries after that number"},
    {NULL},
};

static const struct own_flag revoke_flags[] = {
    {"role", "ROLE", "only the agent, or only the gateway"}, {NULL}};

const struct command access_commands[] = {
    {"token", "create | list | revoke ID...", "Make, list and revoke tokens",
     "tutti token create --role user --user ada --consumers /research", command_token,
     FLAGS_STATE | FLAGS_JSON, 1, SIZE_MAX, .own_flags = token_flags},
    {"audit", "", "List who changed what", "tutti audit --action tokens", command_audit,
     FLAGS_STATE | FLAGS_JSON, .own_flags = audit_flags},
    {"fleet", "", "List the brokers, and the agents and gateways that have joined", "tutti fleet",
     command_fleet, FLAGS_STATE | FLAGS_JSON},
    {"revoke", "HOST...", "Revoke a host's certificate, and requeue its work", "tutti revoke gpu07",
     command_revoke, FLAGS_STATE | FLAGS_JSON, 1, SIZE_MAX, .own_flags = revoke_flags},
    {NULL},
};
