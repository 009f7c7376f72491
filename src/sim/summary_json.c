/* What `tutti sim --json` prints. Times are seconds since the scenario's start. */
#include <math.h>

#include "sim/summary.h"

static void put_seconds(struct buffer *out, int64_t ms)
{
    msgpack_put_double(out, (double)ms / 1000);
}

static void put_rounded(struct buffer *out, double number)
{
    msgpack_put_double(out, round(number * 1e6) / 1e6);
}

static void put_hours(struct buffer *out, const struct hours *hours)
{
    struct msgpack_open map = msgpack_begin_map(out);
    put_rounded(msgpack_field(map, "gpu"), hours->of[ASSET_GPU]);
    put_rounded(msgpack_field(map, "cpu"), hours->of[ASSET_CPU]);
}

static void put_use(struct msgpack_open map, const struct hours *used, const struct hours *offered)
{
    struct hours share;
    ASSET_EACH (asset)
        share.of[asset] = summary_share(used, offered, asset);
    put_hours(msgpack_field(map, "used_hours"), used);
    put_hours(msgpack_field(map, "share_of_capacity"), &share);
}

static void put_waits(struct buffer *out, const struct summary_row *row)
{
    if (!row->wait_count) {
        msgpack_put_nil(out);
        return;
    }
    struct msgpack_open map = msgpack_begin_map(out);
    put_seconds(msgpack_field(map, "mean"), row->wait_mean_ms);
    put_seconds(msgpack_field(map, "p95"), row->wait_p95_ms);
    put_seconds(msgpack_field(map, "longest"), row->wait_longest_ms);
}

static void put_row(struct msgpack_open map, const struct sim_summary *summary,
                    const struct summary_row *row)
{
    struct msgpack_open states = msgpack_begin_map(msgpack_field(map, "states"));
    for (enum job_state state = 0; state < JOB_STATE_COUNT; state++)
        msgpack_put_int(msgpack_field(states, job_state_name(state)), row->states[state]);
    put_waits(msgpack_field(map, "waits"), row);
    put_use(map, &row->used, &summary->offered);
    msgpack_put_int(msgpack_field(map, "evictions"), row->evictions);
    msgpack_put_int(msgpack_field(map, "shrinks"), row->shrinks);
    put_hours(msgpack_field(map, "lost_hours"), &row->lost);
}

void summary_describe(const struct sim_summary *summary, const struct sim *sim, struct buffer *out)
{
    static const char *const endings[] = {
        [SIM_UNTIL] = "until", [SIM_AT_REST] = "at_rest", [SIM_CUT_OFF] = "cut_off"};
    struct msgpack_open map = msgpack_begin_map(out);
    put_seconds(msgpack_field(map, "ended_at"), sim_elapsed_ms(sim));
    msgpack_put_text(msgpack_field(map, "ending"), endings[sim->ending]);
    put_hours(msgpack_field(map, "capacity_hours"), &summary->offered);
    put_row(map, summary, &summary->total);
    struct msgpack_open consumers = msgpack_begin_array(msgpack_field(map, "consumers"));
    ARRAY_EACH (row, &summary->consumers) {
        struct msgpack_open consumer = msgpack_begin_map(msgpack_item(consumers));
        msgpack_put_text(msgpack_field(consumer, "consumer"), row->consumer);
        put_row(consumer, summary, row);
    }
    struct msgpack_open groups = msgpack_begin_array(msgpack_field(map, "groups"));
    for (size_t index = 0; index < sim->diary.groups.count; index++) {
        const struct diary_group *entry = &sim->diary.groups.items[index];
        struct msgpack_open group = msgpack_begin_map(msgpack_item(groups));
        msgpack_put_text(msgpack_field(group, "group"),
                         sim->config->governance.groups.items[index].name);
        put_hours(msgpack_field(group, "capacity_hours"), &entry->offered);
        put_use(group, &entry->used, &entry->offered);
    }
}

/* Copies a map, with each time moved to the scenario's clock. Returns the copy, for more. */
static struct msgpack_open put_shifted(const struct sim *sim, struct slice original,
                                       struct buffer *out)
{
    struct buffer name = {0};
    struct msgpack_open map = msgpack_begin_map(out);
    struct slice rest = msgpack_items(original);
    for (struct slice key, value; msgpack_take(&rest, &key) && msgpack_take(&rest, &value);) {
        name.size = 0;
        buffer_append_slice(&name, msgpack_bytes(key));
        struct buffer *field = msgpack_field(map, buffer_text(&name));
        if (slice_is(buffer_slice(&name), "requeued")) {
            struct msgpack_open list = msgpack_begin_array(field);
            for (struct slice items = msgpack_items(value), item; msgpack_take(&items, &item);)
                put_shifted(sim, item, msgpack_item(list));
        } else if (slice_ends_with(buffer_slice(&name), "_at") && !msgpack_is(value, MSGPACK_NIL)) {
            put_seconds(field, llround(msgpack_number(value, 0) * 1000) - sim->origin_ms);
        } else {
            buffer_append_slice(field, value);
        }
    }
    buffer_free(&name);
    return map;
}

void summary_describe_job(struct sim *sim, struct job *job, struct buffer *out)
{
    struct buffer reason = {0}, described = {0};
    scheduler_explain(&sim->scheduler, job, &reason);
    job_describe(job, buffer_text(&reason), &described);
    struct msgpack_open map = put_shifted(sim, buffer_slice(&described), out);
    put_seconds(msgpack_field(map, "waited"), sim->diary.jobs.items[job->id - 1].waited_ms);
    buffer_free(&described);
    buffer_free(&reason);
}
