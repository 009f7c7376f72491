/* What a request's `service` section says. */
#pragma once

#include "base/array.h"
#include "ontology/schema.h"
#include "route/scaler.h"
#include "route/settings.h"
#include "wire/tasks.h"

enum {
    TERMS_MAX_REPLICAS = 10000,
    TERMS_MAX_VALUES = 256,
    TERMS_ORIGIN_MARK = ':', /* a user from a peer is ORIGIN:USER; no account has it */
};

enum phase {
    PHASE_REGISTER,
    PHASE_CREATE_SERVICE,
    PHASE_SESSION_ENTER,
    PHASE_SESSION_UPDATE,
    PHASE_INVOKE,
    PHASE_SESSION_LEAVE,
    PHASE_DESTROY_SERVICE,
    PHASE_COUNT,
};

enum instance_action {
    INSTANCE_KEEP,
    INSTANCE_RESTART,
    INSTANCE_BLOCK_HOST,
};

/* The work is the task of an invoke, and the session of an enter or an update. */
enum work_action {
    WORK_SUCCEED,
    WORK_RETRY,
    WORK_RETRY_WITHOUT_PENALTY,
    WORK_FAIL,
};

struct reaction {
    enum instance_action instance;
    enum work_action work;
};

struct code_reaction {
    int64_t code;
    struct reaction reaction;
};

struct phase_terms {
    int64_t timeout_ms; /* 0 for none */
    struct reaction on[TASK_EVENT_COUNT];
    ARRAY(struct code_reaction) on_codes; /* each in place of that for TASK_RETURN */
};

enum service_protocol {
    PROTOCOL_TASKS,
    PROTOCOL_HTTP,
};

enum session_sharing {
    SHARING_PROPORTIONAL,
    SHARING_STRICT,
};

/* A resource and a value for it. A string is its own. */
struct terms_value {
    resource_id resource;
    struct value value;
};

/* Of a model server. Its values are there only if the section was read against a schema. */
struct http_terms {
    char *model;  /* that clients ask for; NULL for the service's name */
    char *follow; /* a model on the volume, or NULL */
    bool has_kv_cache;
    enum route_role role;
    enum route_handshake handshake;
    int64_t ready_ms; /* within which an instance must start */
    int64_t drain_ms; /* within which one that is not needed must finish its requests */
    int64_t max_requests;
    ARRAY(struct terms_value) values;
    ARRAY(struct terms_value) targets;
};

struct service_terms {
    enum service_protocol protocol;
    int64_t least_replicas;
    int64_t most_replicas;
    int64_t idle_ms;    /* after which an instance beyond the least is stopped */
    int64_t expires_ms; /* without a session, after which the service is removed; 0 for never */
    enum session_sharing sharing;
    int64_t task_retries;
    int64_t session_retries;
    ARRAY(char *) users;           /* who may open sessions, beside its own */
    ARRAY(struct resource) values; /* that instances may publish; it owns their names */
    struct phase_terms phases[PHASE_COUNT];
    struct http_terms http;
};

struct service_terms terms_default(void);
void terms_free(struct service_terms *terms);

/* Sets the bounds on replicas. One that is negative stays, unless it must give way to the other. */
bool terms_bound(struct service_terms *terms, int64_t least, int64_t most, struct error *error);

bool terms_lists_user(const struct service_terms *terms, const char *user);

/* As a request spells it. */
const char *phase_name(enum phase phase);

static inline bool phase_has_work(enum phase phase)
{
    return phase >= PHASE_SESSION_ENTER && phase <= PHASE_INVOKE;
}

struct reaction terms_reaction(const struct service_terms *terms, enum phase phase,
                               enum task_event event, int64_t code);
