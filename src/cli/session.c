#include "cli/session.h"

bool session_open(struct session *session, const struct invocation *invocation, struct error *error)
{
    *session = (struct session){{{invocation->state}, .interrupt_fd = -1}};
    return client_complete_target(&session->client.target, &session->state_dir, error) &&
           client_connect(&session->client, error);
}

void session_close(struct session *session)
{
    client_close(&session->client);
    free(session->state_dir);
}

bool session_call_once(const struct invocation *invocation, const char *method, struct slice params,
                       struct buffer *items, struct buffer *result, struct error *error)
{
    struct session session;
    bool ok = session_open(&session, invocation, error) &&
              client_call(&session.client, method, params, items, result, error);
    session_close(&session);
    return ok;
}

struct msgpack_open session_name_job(struct buffer *params, struct slice id)
{
    struct msgpack_open map = msgpack_begin_map(params);
    msgpack_put_string(msgpack_field(map, "id"), id);
    return map;
}

bool session_call_job(struct session *session, const char *method, const char *id,
                      struct buffer *job, struct error *error)
{
    struct buffer params = {0};
    session_name_job(&params, slice_of(id));
    job->size = 0;
    bool ok = client_call(&session->client, method, buffer_slice(&params), NULL, job, error);
    buffer_free(&params);
    return ok;
}
