#include "broker/serving_view.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"
#include "broker/casting.h"
#include "broker/servers.h"
#include "config/cast.h"
#include "ontology/listing.h"
#include "operator/clusters.h"
#include "os/clock.h"
#include "substrate/follower.h"

struct headcount {
    int64_t ready, current, outdated; /* among those that take requests */
    int64_t open;
    struct job *waiting; /* for room; or NULL */
};

static struct headcount count_heads(const struct deployment *deployment)
{
    struct headcount heads = {0};
    ARRAY_EACH (server, &deployment->serving->servers) {
        bool is_current = server->standing.revision == deployment->edition->revision;
        bool is_ready = server->standing.phase == ROLLOUT_READY && !server->left_at_ms;
        struct job *job = serving_job(deployment, server);
        heads.ready += is_ready;
        heads.current += is_ready && is_current;
        heads.outdated += !is_current;
        heads.open += server->standing.open;
        if (job &&
            (job->state == JOB_WAITING || (job_is_swapped(job) && !server->standing.is_asleep)))
            heads.waiting = job;
    }
    return heads;
}

static const char *state_of(const struct deployment *deployment, const struct headcount *heads)
{
    const struct serving *serving = deployment->serving;
    if (deployment->is_removed)
        return "removing";
    if (serving->backoff.failures && !heads->current)
        return "failing";
    if (heads->outdated)
        return "updating";
    if (heads->ready)
        return "up";
    bool is_wanted = serving->decision.wanted || serving->sample.is_called_for;
    return (is_wanted && deployment->edition->terms.most_replicas) ||
                   edition_lacks_model(deployment->edition)
               ? "starting"
               : "idle";
}

static void explain_failure(const struct deployment *deployment, const struct headcount *heads,
                            struct buffer *out)
{
    const struct serving *serving = deployment->serving;
    int64_t pause_ms = serving->backoff.until_ms - clock_steady_ms();
    buffer_printf(out, "; revision %" PRId64 " has failed ", serving_acting(deployment)->revision);
    if (serving->backoff.failures > 1)
        buffer_printf(out, "%" PRId64 " times in a row, and at the last ",
                      serving->backoff.failures);
    else
        buffer_append_text(out, "once, when ");
    if (serving->failed_job)
        buffer_printf(out, "job %" PRId64 " %s", serving->failed_job, serving->failure);
    else
        buffer_printf(out, "it %s", serving->failure);
    if (pause_ms > 0) {
        buffer_append_text(out, "; the next try is in ");
        units_format_duration(out, (pause_ms + 999) / 1000 * 1000);
    }
    if (heads->ready > heads->current)
        buffer_append_text(out, "; an earlier revision serves meanwhile");
}

static void explain_model(const struct deployment *deployment, struct buffer *out)
{
    const struct followed *newest = casting_find_model(deployment);
    if (edition_lacks_model(deployment->edition))
        buffer_printf(out, "; it waits for the model %s to be published on the volume",
                      deployment->edition->terms.http.follow);
    if (newest && newest->problem)
        buffer_printf(out, "; %s", newest->problem);
}

static void explain(const struct deployment *deployment, const struct headcount *heads,
                    struct buffer *out)
{
    const struct scaler_decision *decision = &deployment->serving->decision;
    const struct http_terms *terms = &deployment->edition->terms.http;
    struct broker *broker = deployment->broker;
    if (deployment->is_removed) {
        buffer_printf(out, "its instances are finishing %" PRId64 " requests", heads->open);
        return;
    }
    buffer_printf(out, "it has %" PRId64 " ready and wants %" PRId64 ", %s", heads->ready,
                  decision->wanted, decision->reason);
    if (decision->target >= 0)
        buffer_printf(out, " (%s)",
                      (size_t)decision->target < terms->targets.count
                          ? schema_resource(ontology_schema(broker->ontology),
                                            terms->targets.items[decision->target].resource)
                                ->name
                          : "active_requests");
    if (!casting_has_gateways(broker))
        buffer_append_text(out, "; no gateway is connected, so nothing is known of its instances");
    explain_model(deployment, out);
    if (deployment->serving->backoff.failures)
        explain_failure(deployment, heads, out);
    if (heads->waiting) {
        buffer_printf(out, "; job %" PRId64 " is waiting: ", heads->waiting->id);
        scheduler_explain(&broker->scheduler, heads->waiting, out);
    }
}

static void put_id(struct buffer *out, int64_t id)
{
    char *text = id ? text_format("%" PRId64, id) : NULL;
    msgpack_put_text(out, text);
    free(text);
}

static void put_model_version(struct msgpack_open map, const struct edition *edition)
{
    if (edition->model.version)
        msgpack_put_int(msgpack_field(map, "model_version"), edition->model.version);
}

void serving_describe(const struct deployment *deployment, struct msgpack_open map)
{
    const struct serving *serving = deployment->serving;
    struct headcount heads = count_heads(deployment);
    struct buffer reason = {0};
    explain(deployment, &heads, &reason);
    msgpack_put_text(msgpack_field(map, "state"), state_of(deployment, &heads));
    msgpack_put_text(msgpack_field(map, "reason"), buffer_text(&reason));
    msgpack_put_text(msgpack_field(map, "model"), edition_model(deployment->edition));
    msgpack_put_text(msgpack_field(map, "follow"), deployment->edition->terms.http.follow);
    put_model_version(map, deployment->edition);
    msgpack_put_int(msgpack_field(map, "wanted"), serving->decision.wanted);
    msgpack_put_int(msgpack_field(map, "ready"), heads.ready);
    msgpack_put_int(msgpack_field(map, "up_to_date"), heads.current);
    msgpack_put_int(msgpack_field(map, "pending"), serving->waiting);
    msgpack_put_int(msgpack_field(map, "running"), heads.open);
    msgpack_put_int(msgpack_field(map, "failures"), serving->backoff.failures);
    put_id(msgpack_field(map, "failed_job"), serving->backoff.failures ? serving->failed_job : 0);
    struct msgpack_open list = msgpack_begin_array(msgpack_field(map, "revisions"));
    ARRAY_EACH (edition, &deployment->editions) {
        struct msgpack_open row = msgpack_begin_map(msgpack_item(list));
        msgpack_put_int(msgpack_field(row, "revision"), (*edition)->revision);
        msgpack_put_time(msgpack_field(row, "deployed_at"), (*edition)->deployed_at_ms);
        msgpack_put_bool(msgpack_field(row, "has_served"), (*edition)->has_served);
        put_model_version(row, *edition);
    }
    buffer_free(&reason);
}

static const char *phase_word(const struct server *server, const struct job *job)
{
    if (job->state == JOB_WAITING)
        return "waiting";
    if (job_is_swapped(job) && !server->swap_at_ms)
        return "swapped";
    if (server->left_at_ms && !server->was_stopped && !server->is_drained)
        return "draining";
    if (job->state != JOB_RUNNING)
        return "stopping";
    return server->standing.phase == ROLLOUT_READY ? "ready"
           : server->has_been_ready                ? "down"
                                                   : "starting";
}

static void put_server(const struct server *server, const struct job *job, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    char *name = servers_name(job);
    msgpack_put_text(msgpack_field(map, "name"), name);
    put_id(msgpack_field(map, "job"), job->id);
    msgpack_put_text(msgpack_field(map, "host"),
                     job_is_active(job) ? job_host_of(job, job->attempt, 0) : NULL);
    msgpack_put_int(msgpack_field(map, "port"), job->replica.port);
    msgpack_put_int(msgpack_field(map, "revision"), job->replica.revision);
    msgpack_put_text(msgpack_field(map, "state"), phase_word(server, job));
    msgpack_put_bool(msgpack_field(map, "preemptible"), job->request.preemptible);
    msgpack_put_int(msgpack_field(map, "requests"), server->standing.open);
    free(name);
}

/* With a row of UINT32_MAX, all of them. */
static void put_servers(const struct deployment *deployment, uint32_t row, struct buffer *out)
{
    ARRAY_EACH (server, &deployment->serving->servers) {
        const struct job *job = serving_job(deployment, server);
        struct entity instance;
        if (job && !job_has_ended(job) &&
            (row == UINT32_MAX ||
             (servers_find_entity(deployment, server, &instance) && instance.row == row)))
            put_server(server, job, out);
    }
}

bool serving_list(const struct deployment *deployment, struct slice resreq, struct buffer *out,
                  struct error *error)
{
    struct listing_query query;
    if (!resreq.size) {
        put_servers(deployment, UINT32_MAX, out);
        return true;
    }
    if (!listing_query(&query, deployment->broker->ontology, ENTITY_INSTANCE, resreq, error))
        return false;
    for (size_t i = 0; i < query.count; i++)
        put_servers(deployment, query.rows[i], out);
    listing_query_free(&query);
    return true;
}

static void put_values(const struct deployment *deployment, const struct edition *edition,
                       const char *host, struct msgpack_open map)
{
    cast_put_values(msgpack_begin_map(msgpack_field(map, "values")), deployment->broker->ontology,
                    slice_of(host), &edition->terms.http);
}

static void cast_server(const struct deployment *deployment, const struct server *server,
                        const struct job *job, const char *address, struct buffer *out)
{
    struct edition *edition = services_edition(deployment, job->replica.revision);
    const struct grant *grant = &job->allocation.members.items[0]->grant;
    struct msgpack_open map = msgpack_begin_map(out);
    char *name = servers_name(job);
    msgpack_put_text(msgpack_field(map, "name"), name);
    free(name);
    msgpack_put_int(msgpack_field(map, "job"), job->id);
    msgpack_put_int(msgpack_field(map, "attempt"), job->attempt);
    msgpack_put_text(msgpack_field(map, "host"), grant->machine->name);
    struct msgpack_open gpus = msgpack_begin_array(msgpack_field(map, "gpus"));
    for (size_t i = 0; !grant->machine->node && i < grant->gpus.count; i++)
        msgpack_put_int(msgpack_item(gpus), grant->gpus.items[i].index);
    msgpack_put_text(msgpack_field(map, "address"), address);
    msgpack_put_int(msgpack_field(map, "port"), job->replica.port);
    msgpack_put_bool(msgpack_field(map, "is_draining"),
                     server->left_at_ms || job->state == JOB_STOPPING || job_is_swapped(job));
    if (!edition)
        return;
    msgpack_put_int(msgpack_field(map, "max_requests"), edition->terms.http.max_requests);
    if (!servers_have_connector(edition))
        msgpack_put_text(msgpack_field(map, "weights"), servers_weights(deployment, edition));
    put_values(deployment, edition, grant->machine->name, map);
}

static const char *refusal_of(const struct deployment *deployment)
{
    if (!deployment->serving->is_refusing)
        return NULL;
    return deployment->is_removed                     ? "is being removed"
           : deployment->edition->terms.most_replicas ? "keeps failing to start"
                                                      : "has a maximum of 0 instances";
}

void serving_put_cast(const struct deployment *deployment, struct buffer *out)
{
    const struct edition *edition = deployment->edition;
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "name"), deployment->name);
    struct msgpack_open models = msgpack_begin_array(msgpack_field(map, "models"));
    msgpack_put_text(msgpack_item(models), edition_model(edition));
    for (size_t i = 0; edition->is_public && i < deployment->models.count; i++)
        msgpack_put_text(msgpack_item(models), deployment->models.items[i]);
    msgpack_put_bool(msgpack_field(map, "is_public"), edition->is_public);
    msgpack_put_int(msgpack_field(map, "role"), edition->terms.http.role);
    msgpack_put_int(msgpack_field(map, "handshake"), edition->terms.http.handshake);
    msgpack_put_int(msgpack_field(map, "objective_ms"), edition_objective_ms(edition));
    msgpack_put_text(msgpack_field(map, "api_key"), servers_key(deployment).text);
    if (edition->terms.http.has_kv_cache && servers_have_connector(edition))
        msgpack_put_text(msgpack_field(map, "sole_consumer"), edition_consumer(edition));
    msgpack_put_text(msgpack_field(map, "refusal"), refusal_of(deployment));
    msgpack_put_bool(msgpack_field(map, "is_doubtful"),
                     deployment->serving->backoff.failures ||
                         edition_lacks_model(serving_acting(deployment)));
    msgpack_put_text(msgpack_field(map, "host"), deployment->last_host);
    put_values(deployment, edition, deployment->last_host, map);
    bool is_local = servers_are_local(deployment->broker);
    struct msgpack_open list = msgpack_begin_array(msgpack_field(map, "instances"));
    ARRAY_EACH (server, &deployment->serving->servers) {
        const struct job *job = serving_job(deployment, server);
        if (!job || !job_is_active(job) ||
            (job->allocation.swap.husks.count && !allocation_is_going_out(&job->allocation)))
            continue;
        const struct machine *machine = job->allocation.members.items[0]->grant.machine;
        char *address = machine->node ? clusters_address_of(deployment->broker->clusters, job, 0)
                                      : text_copy(is_local ? "127.0.0.1" : machine->name);
        if (address)
            cast_server(deployment, server, job, address, msgpack_item(list));
        free(address);
    }
}
