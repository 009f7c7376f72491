/* What the Python package needs beyond tutti.h: calls to the broker, and other forms of a
 * session's. */
#include <stdlib.h>

#include "../c/session.h"
#include "client/client.h"
#include "wire/output.h"

#pragma GCC visibility push(default)
/* The answer is its items and then its result, in MessagePack; or a job's output. The caller frees
 * it. */
bool tutti_python_call(const struct tutti_options *where, const char *method,
                       struct tutti_bytes params, struct tutti_bytes *answer,
                       struct tutti_error *error);

/* These never wait, and have only the types that ctypes passes without converting them. */
int64_t tutti_python_submit(struct tutti_session *session, const char *data, int size);
int tutti_python_receive(struct tutti_session *session, struct tutti_result *result);

/* As in ../c/session.h. */
bool tutti_python_await(struct tutti_session *session, int timeout_ms, struct tutti_error *error);
void tutti_python_put_back(struct tutti_session *session, int64_t received);
bool tutti_python_part(struct tutti_session *session, enum parting parting,
                       struct tutti_error *error);
#pragma GCC visibility pop

bool tutti_python_await(struct tutti_session *session, int timeout_ms, struct tutti_error *error)
{
    return session_await_result(session, timeout_ms, error);
}

void tutti_python_put_back(struct tutti_session *session, int64_t received)
{
    session_put_back(session, received);
}

bool tutti_python_part(struct tutti_session *session, enum parting parting,
                       struct tutti_error *error)
{
    return session_part(session, parting, error);
}

int64_t tutti_python_submit(struct tutti_session *session, const char *data, int size)
{
    struct tutti_error ignored;
    return tutti_submit(session, data, (size_t)size, NULL, 0, &ignored);
}

int tutti_python_receive(struct tutti_session *session, struct tutti_result *result)
{
    struct tutti_error ignored;
    return tutti_receive(session, result, 0, &ignored);
}

static void keep_only_output(struct buffer *items)
{
    struct buffer output = {0};
    struct output_record record;
    for (struct slice rest = buffer_slice(items), item; msgpack_take(&rest, &item);) {
        for (struct slice records = msgpack_bytes(item); output_read(&records, &record);)
            buffer_append_slice(&output, record.bytes);
    }
    items->size = 0;
    msgpack_put_binary(items, buffer_slice(&output));
    buffer_free(&output);
}

bool tutti_python_call(const struct tutti_options *where, const char *method,
                       struct tutti_bytes params, struct tutti_bytes *answer,
                       struct tutti_error *error)
{
    struct client client = {{where->state, where->address, where->token}, .interrupt_fd = -1};
    struct buffer values = {0};
    struct error cause;
    char *state_dir;
    bool ok = client_complete_target(&client.target, &state_dir, &cause) &&
              client_connect(&client, &cause) &&
              client_call(&client, method, (struct slice){params.data, params.size}, &values,
                          &values, &cause);
    if (ok && strcmp(method, "jobs.output") == 0)
        keep_only_output(&values);
    client_close(&client);
    free(state_dir);
    *answer = (struct tutti_bytes){values.data, values.size};
    return ok || bounds_pass(error, &cause);
}
