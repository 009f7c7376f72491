/* A command's connection to the broker that its flags and environment name. */
#pragma once

#include "cli/invocation.h"
#include "client/client.h"
#include "wire/msgpack.h"

struct session {
    struct client client;
    char *state_dir;
};

/* Close the session whether or not it opened. */
bool session_open(struct session *session, const struct invocation *invocation,
                  struct error *error);
void session_close(struct session *session);

/* Opens a session for one call. */
bool session_call_once(const struct invocation *invocation, const char *method, struct slice params,
                       struct buffer *items, struct buffer *result, struct error *error);

/* Begins the parameters of a call about a job, and returns the map for more. */
struct msgpack_open session_name_job(struct buffer *params, struct slice id);

/* Calls a method whose only parameter is a job's id, and replaces `job` with its answer. */
bool session_call_job(struct session *session, const char *method, const char *id,
                      struct buffer *job, struct error *error);
