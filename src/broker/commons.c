#include "broker/commons.h"

#include <xxhash.h>

#include "base/text.h"
#include "broker/apply.h"
#include "broker/overflow.h"
#include "broker/step.h"
#include "config/graft.h"
#include "federate/census.h"
#include "os/clock.h"
#include "os/log.h"

enum {
    RETRY_MS = 3000,
    MOST_PART_BYTES = 3 << 20, /* of a tree, and of use, so that both fit one frame */
};

/* What one peer last said of its use. */
struct told {
    char *peer;
    struct buffer use;
    int64_t at_ms; /* on the steady clock, as is `retry_at_ms` */
};

struct commons {
    struct broker *broker;
    struct buffer tree; /* in force */
    int64_t digest;
    ARRAY(struct told) told;
    struct call *adoption; /* while a new tree is being applied */
    int64_t retry_at_ms;
    char *problem;
};

static const char *head_of(const struct overflow_settings *settings)
{
    return settings->tree_from ? settings->tree_from : settings->name;
}

static const struct revision *in_force(const struct broker *broker)
{
    return revisions_newest(broker->options.revisions);
}

static bool enter_use(struct commons *commons)
{
    struct broker *broker = commons->broker;
    const struct overflow_settings *settings = overflow_settings(broker);
    ARRAY(struct census_return) returns = {0};
    ARRAY_EACH (told, &commons->told) {
        if (overflow_find_peer(settings, slice_of(told->peer)) &&
            clock_steady_ms() - told->at_ms < broker->scheduler.governance->lost_after_ms)
            ARRAY_PUSH(&returns, (struct census_return){buffer_slice(&told->use),
                                                        strcmp(told->peer, settings->name) < 0});
    }
    bool has_any = census_enter(&broker->scheduler, returns.items, returns.count, clock_wall_ms());
    ARRAY_FREE(&returns);
    return has_any;
}

void commons_begin(struct broker *broker)
{
    if (!broker->commons)
        *(broker->commons = MEMORY_NEW(struct commons)) = (struct commons){broker};
    struct commons *commons = broker->commons;
    commons->tree.size = 0;
    graft_cut(buffer_slice(&in_force(broker)->text), &commons->tree, &(struct error){0});
    commons->digest = (int64_t)(XXH64(commons->tree.data, commons->tree.size, 0) >> 1);
    commons->retry_at_ms = 0;
    free(commons->problem);
    commons->problem = NULL;
    enter_use(commons);
}

void commons_end(struct broker *broker)
{
    struct commons *commons = broker->commons;
    if (!commons)
        return;
    if (commons->adoption)
        call_abandon(commons->adoption);
    ARRAY_EACH (told, &commons->told) {
        free(told->peer);
        buffer_free(&told->use);
    }
    ARRAY_FREE(&commons->told);
    buffer_free(&commons->tree);
    free(commons->problem);
    free(commons);
    broker->commons = NULL;
}

/* While it could not take another tree, it asks for none. */
void commons_ask(const struct broker *broker, struct msgpack_open params)
{
    const struct commons *commons = broker->commons;
    msgpack_put_text(msgpack_field(params, "tree_from"), head_of(overflow_settings(broker)));
    if (!commons->adoption && clock_steady_ms() >= commons->retry_at_ms)
        msgpack_put_int(msgpack_field(params, "tree"), commons->digest);
}

void commons_answer(const struct broker *broker, struct slice params, struct msgpack_open answer)
{
    const struct overflow_settings *settings = overflow_settings(broker);
    const struct commons *commons = broker->commons;
    if (!commons || !slice_is(msgpack_get_bytes(params, "tree_from"), head_of(settings)))
        return;
    struct buffer use = {0};
    census_encode(&broker->scheduler, &use);
    if (use.size > MOST_PART_BYTES || commons->tree.size > MOST_PART_BYTES) {
        msgpack_put_text(msgpack_field(answer, "fault"), "its tree, or its use, is over 3 MiB");
    } else {
        buffer_append_slice(msgpack_field(answer, "use"), buffer_slice(&use));
        if (!settings->tree_from &&
            msgpack_get_int(params, "tree", commons->digest) != commons->digest)
            msgpack_put_string(msgpack_field(answer, "tree"), buffer_slice(&commons->tree));
    }
    buffer_free(&use);
}

static void complain(struct commons *commons, const char *peer, struct slice why)
{
    struct buffer problem = {0};
    buffer_printf(&problem, "the tree shared with %s is not in force: ", peer);
    text_append_printable(&problem, why);
    if (!slice_is(slice_of(commons->problem), buffer_text(&problem)))
        log_warning("%s", buffer_text(&problem));
    free(commons->problem);
    commons->problem = buffer_take(&problem);
    commons->retry_at_ms = clock_steady_ms() + RETRY_MS;
}

static bool has_room(const struct call *call)
{
    (void)call;
    return true;
}

static void drop_item(struct call *call, struct slice item)
{
    (void)call, (void)item;
}

static void on_applied(struct call *call, struct slice result, const struct error *error)
{
    (void)result;
    struct commons *commons = call->transport_state;
    commons->adoption = NULL;
    if (error)
        complain(commons, call->principal.name, slice_of(error->message));
}

/* It may evict, since the admin who set the tree has agreed to that. */
static void adopt(struct commons *commons, const char *head, struct slice tree)
{
    static const struct call_transport transport = {has_room, drop_item, on_applied};
    const struct revision *revision = in_force(commons->broker);
    struct buffer text = {0}, params = {0};
    struct error error;
    struct call *call = commons->adoption = call_create(commons->broker, NULL, &transport, commons);
    call->principal = principal_create(head, PERMISSION_PEER, "certificate");
    call->method = "config.apply";
    bool ok = graft_join(buffer_slice(&revision->text), tree, &text, &error);
    struct msgpack_open map = msgpack_begin_map(&params);
    msgpack_put_text(msgpack_field(map, "path"), revision->path);
    msgpack_put_string(msgpack_field(map, "text"), buffer_slice(&text));
    msgpack_put_bool(msgpack_field(map, "yes"), true);
    if (!ok || apply_config(call, buffer_slice(&params), &error) == CALL_FAILED)
        call_fail(call, &error);
    buffer_free(&params);
    buffer_free(&text);
}

static struct told *told_by(struct commons *commons, const char *peer)
{
    ARRAY_EACH (told, &commons->told) {
        if (strcmp(told->peer, peer) == 0)
            return told;
    }
    ARRAY_PUSH(&commons->told, (struct told){text_copy(peer)});
    return &commons->told.items[commons->told.count - 1];
}

void commons_hear(struct broker *broker, const char *peer, struct slice answer)
{
    struct commons *commons = broker->commons;
    struct slice use = msgpack_get(answer, "use"), tree = msgpack_get(answer, "tree");
    struct slice fault = msgpack_get_bytes(answer, "fault");
    struct told *told = told_by(commons, peer);
    bool is_news = !slice_equal(use, buffer_slice(&told->use));
    told->use.size = 0;
    buffer_append_slice(&told->use, use);
    told->at_ms = clock_steady_ms();
    if (is_news && enter_use(commons)) {
        broker->scheduler.era++;
        step_run(broker, clock_wall_ms());
    }
    bool is_head = slice_is(slice_of(overflow_settings(broker)->tree_from), peer);
    if (fault.size || (is_head && !use.size)) {
        complain(commons, peer,
                 fault.size ? fault : SLICE("it takes its own from another cluster"));
    } else if (is_head && tree.size && !commons->adoption) {
        adopt(commons, peer, msgpack_bytes(tree));
    } else if (is_head && told->at_ms >= commons->retry_at_ms + RETRY_MS) {
        free(commons->problem); /* it has been asked for its tree since, and had no other */
        commons->problem = NULL;
    }
}

/* The terms go by the use here too, and a silent peer's lapses. The scheduler's tick acts on them.
 */
void commons_tick(struct broker *broker)
{
    if (broker->commons)
        enter_use(broker->commons);
}

const char *commons_problem(const struct broker *broker)
{
    return broker->commons ? broker->commons->problem : NULL;
}

bool commons_keep_tree(const struct broker *broker, struct proposal *proposal, struct error *error)
{
    const char *head = proposal->config->overflow.tree_from;
    if (!head || !broker->commons ||
        !slice_is(slice_of(overflow_settings(broker)->tree_from), head))
        return true;
    const struct config_source *source = &broker->options.source;
    struct revision *revision = &proposal->revision;
    struct slice tree = buffer_slice(&broker->commons->tree);
    struct buffer own = {0}, text = {0};
    struct config *config =
        graft_cut(buffer_slice(&revision->text), &own, error) &&
                graft_join(buffer_slice(&revision->text), tree, &text, error)
            ? source->read(source->context, revision->path, buffer_slice(&text), error)
            : NULL;
    if (config && own.size && !slice_equal(buffer_slice(&own), tree))
        ARRAY_PUSH(&config->warnings, "consumers, plans and fairshare stay as they are, since "
                                      "overflow.tree_from names the cluster that sets them");
    buffer_free(&own);
    buffer_free(&revision->text);
    revision->text = text;
    config_destroy(proposal->config);
    proposal->config = config;
    return config ||
           error_prefix(error, "with the tree of %s", overflow_settings(broker)->tree_from);
}
