#include "broker/enrolments.h"

#include "base/text.h"
#include "broker/executors.h"
#include "broker/routes.h"
#include "config/host_range.h"
#include "os/clock.h"

#define KEPT_AFTER_EXPIRY_MS (INT64_C(30) * 86400000)

struct enrolment {
    char *id;         /* ROLE/NAME */
    const char *name; /* within that */
    struct proof proof;
    int64_t joined_at_ms;
    int64_t revoked_at_ms;
    struct peer *peer; /* or NULL */
};

struct enrolments {
    struct map by_id;
};

struct enrolments *enrolments_create(void)
{
    return MEMORY_NEW(struct enrolments);
}

void enrolments_destroy(struct enrolments *enrolments)
{
    MAP_EACH (entry, &enrolments->by_id) {
        free(((struct enrolment *)entry->value)->id);
        free(entry->value);
    }
    map_free(&enrolments->by_id);
    free(enrolments);
}

static struct enrolment *find(const struct broker *broker, const char *role, struct slice name)
{
    struct buffer id = {0};
    buffer_printf(&id, "%s/", role);
    buffer_append_slice(&id, name);
    struct enrolment *enrolment = map_get(&broker->enrolments->by_id, buffer_slice(&id));
    buffer_free(&id);
    return enrolment;
}

/* Takes over the id. */
static struct enrolment *add(struct broker *broker, char *id)
{
    struct enrolment *enrolment = MEMORY_NEW(struct enrolment);
    *enrolment = (struct enrolment){id, strchr(id, '/') + 1};
    map_put(&broker->enrolments->by_id, slice_of(id), enrolment);
    return enrolment;
}

static void save(struct broker *broker, const struct enrolment *enrolment)
{
    struct buffer record = {0};
    struct msgpack_open map = msgpack_begin_map(&record);
    msgpack_put_text(msgpack_field(map, "pin"), enrolment->proof.pin.text);
    msgpack_put_bool(msgpack_field(map, "is_sites"), enrolment->proof.is_sites);
    msgpack_put_int(msgpack_field(map, "expires_at_ms"), enrolment->proof.expires_at_ms);
    msgpack_put_int(msgpack_field(map, "joined_at_ms"), enrolment->joined_at_ms);
    msgpack_put_int(msgpack_field(map, "revoked_at_ms"), enrolment->revoked_at_ms);
    char *key = text_format(ENROLMENTS_PREFIX "%s", enrolment->id);
    journal_put(broker->journal, key, buffer_slice(&record));
    free(key);
    buffer_free(&record);
}

bool enrolments_restore(struct broker *broker, struct slice id, struct slice record)
{
    struct slice pin = msgpack_get_bytes(record, "pin");
    if (pin.size != PIN_DIGITS || !slice_holds(id, '/') || slice_holds(id, '\0'))
        return false;
    /* Hosts come and go in a cloud. A revocation stays, since a token may last for ever. */
    if (!msgpack_get_flag(record, "is_sites") && !msgpack_get_int(record, "revoked_at_ms", 0) &&
        clock_wall_ms() - msgpack_get_int(record, "expires_at_ms", 0) > KEPT_AFTER_EXPIRY_MS) {
        char *key = text_format(ENROLMENTS_PREFIX "%.*s", SLICE_ARGS(id));
        journal_delete(broker->journal, key);
        free(key);
        return true;
    }
    struct enrolment *enrolment = add(broker, slice_copy(id));
    memcpy(enrolment->proof.pin.text, pin.data, PIN_DIGITS);
    enrolment->proof.is_sites = msgpack_get_flag(record, "is_sites");
    enrolment->proof.expires_at_ms = msgpack_get_int(record, "expires_at_ms", 0);
    enrolment->joined_at_ms = msgpack_get_int(record, "joined_at_ms", 0);
    enrolment->revoked_at_ms = msgpack_get_int(record, "revoked_at_ms", 0);
    return true;
}

static bool has_same_key(const struct proof *a, const struct proof *b)
{
    return strcmp(a->pin.text, b->pin.text) == 0;
}

static bool covers(const struct enrolment *enrolment, const struct proof *proof)
{
    return enrolment->proof.is_sites ? proof->is_sites : has_same_key(&enrolment->proof, proof);
}

static bool check_is_not_own(const struct peer *peer, struct error *error)
{
    return peer->role != PEER_AGENT ||
           !slice_is(slice_of(peer->broker->options.own_host), peer->name) ||
           error_set(error, ERROR_DENIED,
                     "%s is the host of `tutti up`, which has an agent; give another --name",
                     peer->name);
}

bool enrolments_admit(struct peer *peer, struct error *error)
{
    const char *role = peer_role_names[peer->role];
    struct enrolment *enrolment = find(peer->broker, role, slice_of(peer->name));
    if (enrolment && !enrolment->revoked_at_ms && !covers(enrolment, &peer->proof))
        return error_set(error, ERROR_DENIED,
                         "the %s of %s joined with another certificate; to change that, start it "
                         "with a token",
                         role, peer->name);
    if (!enrolment || enrolment->revoked_at_ms)
        return error_set(
            error, ERROR_DENIED,
            "the %s of %s %s; start it with a new token from `tutti token create --role %s`", role,
            peer->name, enrolment ? "has been revoked" : "has not joined this cluster", role);
    if (!check_is_not_own(peer, error))
        return false;
    if (enrolment->peer)
        return error_set(error, ERROR_UNAVAILABLE, "the %s of %s is connected already", role,
                         peer->name);
    enrolment->proof = peer->proof;
    enrolment->peer = peer;
    peer->enrolment = enrolment;
    return true;
}

void enrolments_release(struct peer *peer)
{
    if (peer->enrolment)
        peer->enrolment->peer = NULL;
}

bool enrolments_has_agent(const struct broker *broker, const char *host)
{
    const struct enrolment *enrolment = find(broker, peer_role_names[PEER_AGENT], slice_of(host));
    return enrolment && !enrolment->revoked_at_ms;
}

void enrolments_drop_agent(struct broker *broker, const char *host)
{
    struct enrolment *enrolment = find(broker, peer_role_names[PEER_AGENT], slice_of(host));
    if (!enrolment)
        return;
    if (enrolment->peer) {
        enrolment->peer->enrolment = NULL;
        rpc_refuse(enrolment->peer->rpc,
                   &(struct error){ERROR_DENIED, "its machine is being returned"});
    }
    if (enrolment->revoked_at_ms) { /* which must stay */
        enrolment->peer = NULL;
        return;
    }
    char *key = text_format(ENROLMENTS_PREFIX "%s", enrolment->id);
    journal_delete(broker->journal, key);
    map_remove(&broker->enrolments->by_id, slice_of(enrolment->id));
    free(key);
    free(enrolment->id);
    free(enrolment);
}

/* A token's holder can neither take a name that is in use, nor undo a revocation. */
static bool check_is_free(const struct enrolment *earlier, const struct proof *proof,
                          const struct token *token, struct error *error)
{
    if (!earlier)
        return true;
    if (earlier->revoked_at_ms)
        return (token->created_at_ms >= earlier->revoked_at_ms &&
                !has_same_key(&earlier->proof, proof)) ||
               error_set(error, ERROR_DENIED,
                         "%s has been revoked, so it needs a new key, and a token made since",
                         earlier->name);
    bool has_lapsed = !earlier->peer && !earlier->proof.is_sites &&
                      earlier->proof.expires_at_ms < clock_wall_ms();
    return covers(earlier, proof) || has_lapsed || (proof->is_sites && !earlier->peer) ||
           error_set(error, ERROR_DENIED,
                     "%s has joined already, with another key; to replace it, run `tutti revoke "
                     "%s` and make a new token",
                     earlier->name, earlier->name);
}

/* Either makes a certificate and puts it in the answer, or checks the site's that the peer has
 * shown. */
static bool certify(struct call *call, struct slice params, struct proof *proof,
                    struct error *error)
{
    const struct peer *peer = call->peer;
    struct authority *authority = call->broker->authority;
    struct slice key = msgpack_get_bytes(params, "public_key");
    if (!key.size)
        return authority_check(authority, rpc_tls(peer->rpc), peer->name, proof, error) &&
               (proof->is_sites ||
                error_invalid(error,
                              "--cert-file is for a certificate from the authority in broker.tls"));
    char *pem =
        authority_issue(authority, peer_role_names[peer->role], peer->name, key, proof, error);
    if (pem)
        msgpack_put_text(msgpack_field(msgpack_begin_map(&call->result), "certificate"), pem);
    free(pem);
    return pem != NULL;
}

/* {public_key}, from a peer that has greeted with its role, its name and a token. */
static enum call_outcome join(struct call *call, struct slice params, struct error *error)
{
    const struct peer *peer = call->peer;
    const struct token *token = call->principal.token;
    const char *role = peer_role_names[peer->role];
    if (strcmp(role, token_role_names[token->role]) != 0)
        return error_set(error, ERROR_DENIED,
                         "this token joins only %ss; make one with the other --role",
                         token_role_names[token->role]);
    if (!host_range_holds(slice_of(token->hosts), slice_of(peer->name)))
        return error_set(error, ERROR_DENIED,
                         "this token is for %s, and not for %s; give one of those with --name, or "
                         "make another token",
                         token->hosts, peer->name);
    struct proof proof;
    struct enrolment *enrolment = find(call->broker, role, slice_of(peer->name));
    if (!check_is_not_own(peer, error) || !certify(call, params, &proof, error) ||
        !check_is_free(enrolment, &proof, token, error))
        return CALL_FAILED;
    enrolment = enrolment ? enrolment : add(call->broker, text_format("%s/%s", role, peer->name));
    enrolment->proof = proof;
    enrolment->joined_at_ms = clock_wall_ms();
    enrolment->revoked_at_ms = 0;
    call_describe(call, "the %s of %s", role, peer->name);
    save(call->broker, enrolment);
    return CALL_ANSWERED;
}

/* {public_key}, which must be the one that it has. */
static enum call_outcome renew(struct call *call, struct slice params, struct error *error)
{
    struct enrolment *enrolment = call->peer->enrolment;
    struct proof proof;
    if (!enrolment || enrolment->proof.is_sites)
        return error_invalid(error, "only a certificate that tutti made can be renewed");
    if (!certify(call, params, &proof, error))
        return CALL_FAILED;
    if (!has_same_key(&enrolment->proof, &proof))
        return error_set(error, ERROR_DENIED, "that is not the key with which %s joined",
                         enrolment->name);
    enrolment->proof = proof;
    save(call->broker, enrolment);
    return CALL_ANSWERED;
}

static struct msgpack_open put_row(struct buffer *out, struct slice role, struct slice name,
                                   const char *state, const char *release)
{
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_string(msgpack_field(map, "role"), role);
    msgpack_put_string(msgpack_field(map, "name"), name);
    msgpack_put_text(msgpack_field(map, "state"), state);
    msgpack_put_text(msgpack_field(map, "release"), release);
    return map;
}

static void describe(const struct enrolment *enrolment, struct buffer *out)
{
    const struct peer *peer = enrolment->peer;
    const char *state = enrolment->revoked_at_ms ? "revoked" : peer ? "connected" : "away";
    struct slice name = slice_of(enrolment->id);
    struct slice role = slice_cut(&name, '/');
    struct msgpack_open map = put_row(out, role, name, state, peer ? peer->release : NULL);
    msgpack_put_text(msgpack_field(map, "authority"), enrolment->proof.is_sites ? "site" : "tutti");
    msgpack_put_time(msgpack_field(map, "joined_at"), enrolment->joined_at_ms);
    msgpack_put_time(msgpack_field(map, "expires_at"), enrolment->proof.expires_at_ms);
}

static int compare_ids(const void *first, const void *second)
{
    return strverscmp((*(struct enrolment *const *)first)->id,
                      (*(struct enrolment *const *)second)->id);
}

static enum call_outcome list(struct call *call, struct slice params, struct error *error)
{
    (void)params, (void)error;
    const struct broker *broker = call->broker;
    put_row(&call->items, SLICE("broker"), slice_of(broker->options.address), "leader",
            TUTTI_VERSION);
    for (struct slice rest = buffer_slice(&broker->brokers); rest.size;) {
        struct slice address = slice_cut(&rest, ',');
        if (!slice_is(address, broker->options.address))
            put_row(&call->items, SLICE("broker"), address, "standby", NULL);
    }
    ARRAY(struct enrolment *) all = {0};
    MAP_EACH (entry, &broker->enrolments->by_id)
        ARRAY_PUSH(&all, entry->value);
    if (all.count)
        qsort(all.items, all.count, sizeof(struct enrolment *), compare_ids);
    ARRAY_EACH (enrolment, &all)
        describe(*enrolment, &call->items);
    ARRAY_FREE(&all);
    return CALL_ANSWERED;
}

static void withdraw_one(struct call *call, enum peer_role role, struct enrolment *enrolment)
{
    enrolment->revoked_at_ms = clock_wall_ms();
    call_describe(call, "the %s of %s", peer_role_names[role], enrolment->name);
    save(call->broker, enrolment);
    if (enrolment->peer)
        rpc_refuse(enrolment->peer->rpc,
                   &(struct error){ERROR_DENIED, "its certificate has been revoked"});
    if (role == PEER_AGENT)
        executors_retire(call->broker, enrolment->name);
}

/* {id, role}; with no role, both. */
static enum call_outcome withdraw(struct call *call, struct slice params, struct error *error)
{
    struct slice name = msgpack_get_bytes(params, "id");
    struct slice only = msgpack_get_bytes(params, "role");
    if (only.size && !slice_is(only, "agent") && !slice_is(only, "gateway"))
        return error_invalid(error, "role: write agent or gateway");
    for (enum peer_role role = PEER_AGENT; role <= PEER_GATEWAY; role++) {
        struct enrolment *enrolment = find(call->broker, peer_role_names[role], name);
        if (!enrolment || (only.size && !slice_is(only, peer_role_names[role])))
            continue;
        if (!enrolment->revoked_at_ms)
            withdraw_one(call, role, enrolment);
        describe(enrolment, &call->items);
    }
    return call->items.size ||
           error_set(error, ERROR_NOT_FOUND,
                     "'%s' has not joined; `tutti fleet` lists those that have", TEXT_SHOWN(name));
}

const struct route fleet_routes[] = {
    {"fleet.list", PERMISSION_READ, list, "GET", "fleet", ROUTE_LIST},
    {"fleet.revoke",
     PERMISSION_ADMINISTER,
     withdraw,
     "POST",
     "fleet/{id}/revoke",
     ROUTE_LIST,
     {"role"},
     ROUTE_AUDITED},
    {"fleet.join", PERMISSION_JOIN, join, .flags = ROUTE_AUDITED},
    {"fleet.renew", PERMISSION_SERVE, renew},
    {0},
};
