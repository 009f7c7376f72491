/* The calls that concern a service's dispatcher: the way to it, and questions passed on to it. */
#include "base/text.h"
#include "broker/dispatchers.h"
#include "broker/far_sessions.h"
#include "broker/routes.h"
#include "broker/serving_view.h"
#include "broker/twins.h"

/* Tasks run as the service's user. That is for those whom it names, and for whoever may act as it.
 */
static bool check_may_use(const struct principal *caller, const struct deployment *deployment,
                          struct error *error)
{
    bool is_guest = strcmp(caller->name, deployment->user) != 0 &&
                    services_admits(deployment, caller->name, error);
    return is_guest || (principal_stands_for(caller, deployment->user) &&
                        principal_may_run_as(caller, deployment->user, error));
}

/* The call has the answer for this cluster already. */
static void on_twin_found(void *context, struct slice answer)
{
    struct call *call = context;
    if (answer.size) {
        call->result.size = 0;
        buffer_append_slice(&call->result, answer);
    }
    call_finish(call);
}

static void on_twin_unwanted(struct call *call)
{
    twins_cancel(call->deferral_state);
}

static enum call_outcome seek_twin(struct call *call, const struct deployment *deployment)
{
    static const struct call_deferral deferral = {.abandoned = on_twin_unwanted};
    const struct service_overflow *policy = twins_policy(deployment);
    struct twin_search *search =
        policy && policy->sends_sessions &&
                msgpack_get_int(buffer_slice(&deployment->status), "pending", 0) >= policy->backlog
            ? twins_seek(deployment, call->principal.name, on_twin_found, call)
            : NULL;
    if (!search)
        return CALL_ANSWERED;
    call_defer(call, &deferral, search);
    return CALL_DEFERRED;
}

/* {id, needs_room, may_overflow}. The second is for a new session that is to be recoverable, and
 * the third for one that nothing ties to this cluster. */
static enum call_outcome connect_to(struct call *call, struct slice params, struct error *error)
{
    const struct principal *caller = &call->principal;
    const struct deployment *deployment =
        services_find(call->broker, msgpack_get_bytes(params, "id"), error);
    if (!deployment || !check_may_use(caller, deployment, error) ||
        !dispatchers_rpc(deployment, error))
        return CALL_FAILED;
    if (msgpack_get_flag(params, "needs_room") &&
        !journal_check_room(call->broker->journal, error)) {
        error->code = ERROR_FAILED;
        return CALL_FAILED;
    }
    char *locator = dispatchers_locate(deployment, "client", caller->name);
    msgpack_put_text(msgpack_field(msgpack_begin_map(&call->result), "locator"), locator);
    free(locator);
    return msgpack_get_flag(params, "may_overflow") ? seek_twin(call, deployment) : CALL_ANSWERED;
}

struct question {
    struct call *call;
    struct rpc_stream *stream;
    char *far_service; /* its name, if its sessions may be at peers too; else NULL */
    struct buffer params;
};

static void destroy(struct question *question)
{
    buffer_free(&question->params);
    free(question->far_service);
    free(question);
}

/* A listing comes as a binary that holds its rows, and the answer to a change as one row. */
static void on_answered(void *context, struct slice result, const struct error *error)
{
    struct question *question = context;
    struct call *call = question->call;
    bool is_listing = !error && msgpack_is(result, MSGPACK_BINARY);
    if (is_listing) {
        buffer_append_slice(&call->items, msgpack_bytes(result));
    } else if (!error) {
        buffer_append_slice(&call->result, result);
        call_describe(call, "session %s of service %.*s, of %.*s",
                      TEXT_SHOWN(msgpack_get_bytes(result, "name")),
                      SLICE_ARGS(msgpack_get_bytes(result, "service")),
                      SLICE_ARGS(msgpack_get_bytes(result, "user")));
        journal_seal(call->broker->journal);
    }
    if (question->far_service && (is_listing || (error && error->code == ERROR_NOT_FOUND)))
        far_sessions_go_on(call, question->far_service, buffer_slice(&question->params), error);
    else if (error)
        call_fail(call, error);
    else
        call_finish(call);
    destroy(question);
}

static void on_abandoned(struct call *call)
{
    struct question *question = call->deferral_state;
    rpc_cancel(question->stream);
    destroy(question);
}

static enum call_outcome pass_on(struct call *call, struct slice params, const char *method,
                                 struct error *error)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_answered};
    static const struct call_deferral deferral = {.abandoned = on_abandoned};
    const struct deployment *deployment =
        services_find(call->broker, msgpack_get_bytes(params, "id"), error);
    struct rpc *rpc = deployment ? dispatchers_rpc(deployment, error) : NULL;
    if (!rpc)
        return CALL_FAILED;
    struct question *question = MEMORY_NEW(struct question);
    question->call = call;
    if (strcmp(method, "instances") != 0 && twins_policy(deployment))
        question->far_service = text_copy(deployment->name);
    struct msgpack_open map = msgpack_begin_map(&question->params);
    msgpack_put_text(msgpack_field(map, "action"), strchr(call->method, '.') + 1);
    if (!principal_stands_for(&call->principal, deployment->user))
        msgpack_put_text(msgpack_field(map, "user"), call->principal.name);
    for (const char *const *key = (const char *[]){"session", "resreq", NULL}; *key; key++) {
        struct slice text = msgpack_get_bytes(params, *key);
        text.size = text.size <= RESREQ_MAX_BYTES ? text.size : RESREQ_MAX_BYTES + 1;
        msgpack_put_string(msgpack_field(map, *key), text);
    }
    question->stream = rpc_call(rpc, method, buffer_slice(&question->params), &handlers, question);
    call_defer(call, &deferral, question);
    return CALL_DEFERRED;
}

static enum call_outcome list_instances(struct call *call, struct slice params, struct error *error)
{
    const struct deployment *deployment =
        services_find_any(call->broker, msgpack_get_bytes(params, "id"));
    if (deployment && services_is_http(deployment))
        return serving_list(deployment, msgpack_get_bytes(params, "resreq"), &call->items, error);
    return pass_on(call, params, "instances", error);
}

static enum call_outcome list_sessions(struct call *call, struct slice params, struct error *error)
{
    return pass_on(call, params, "sessions", error);
}

static enum call_outcome control(struct call *call, struct slice params, struct error *error)
{
    return pass_on(call, params, "control", error);
}

const struct route session_routes[] = {
    {"services.connect", PERMISSION_SUBMIT, connect_to},
    {"services.instances",
     PERMISSION_READ,
     list_instances,
     "GET",
     "services/{id}/instances",
     ROUTE_LIST,
     {"resreq"}},
    {"sessions.list", PERMISSION_READ, list_sessions, "GET", "services/{id}/sessions", ROUTE_LIST},
    {"sessions.suspend",
     PERMISSION_CANCEL,
     control,
     "POST",
     "services/{id}/suspend",
     ROUTE_RESULT,
     {"session"}},
    {"sessions.resume",
     PERMISSION_CANCEL,
     control,
     "POST",
     "services/{id}/resume",
     ROUTE_RESULT,
     {"session"}},
    {"sessions.cancel",
     PERMISSION_CANCEL,
     control,
     "POST",
     "services/{id}/cancel",
     ROUTE_RESULT,
     {"session"}},
    {0},
};
