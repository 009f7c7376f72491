#include "cli/session.h"

bool session_open(struct session *session, const struct invocation *invocation, struct error *error)
{
    *session = (struct session){.client.interrupt_fd = -1};
    const char *address = getenv("TUTTI_ADDR");
    if (address && address[0] && !invocation->state) {
        session->client.target = (struct client_target){NULL, address, getenv("TUTTI_TOKEN")};
    } else {
        session->client.target.state_dir = session->state_dir =
            invocation_state_dir(invocation, error);
        if (!session->state_dir)
            return false;
    }
    return client_connect(&session->client, error);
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
