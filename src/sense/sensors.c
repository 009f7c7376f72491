#include "sense/sensors.h"

#include "os/clock.h"
#include "sense/elims.h"
#include "sense/exporter.h"
#include "sense/merge.h"
#include "sense/sampler.h"
#include "sense/topology.h"

/* Long enough for NVML to wake several GPUs that are not in persistence mode. */
enum {
    PATIENCE_MS = 5000,
    GPU_PROBES = 2,
};

/* Those of GPUs are first, and at most one of them finds any. */
static const struct probe *const probes[] = {
    &probe_nvidia, &probe_drm,      &probe_platform, &probe_load,
    &probe_memory, &probe_adapters, &probe_logins,   &probe_tmp,
};

/* A probe or an exporter. */
struct feed {
    struct sensors *sensors;
    struct merge_source source;
    struct sampler *sampler;
    struct exporter *exporter;
    bool heard;
};

struct sensors {
    const struct schema *schema;
    struct merge *merge;
    struct topology topology;
    struct merge_source topology_source;
    struct merge_source volume_source;
    struct elims *elims;
    void (*ready)(void *context);
    void *context;
    struct feed *gpu_feed;               /* NULL unless there are GPUs, and their driver answers */
    void (*gpus_checked)(void *context); /* NULL unless a check is awaited */
    int64_t check_asked_at_ms;
    size_t unheard_count;
    size_t feed_count;
    struct feed feeds[];
};

static void finish_report(struct feed *feed)
{
    struct sensors *sensors = feed->sensors;
    merge_flush(sensors->merge);
    if (feed->heard)
        return;
    feed->heard = true;
    if (--sensors->unheard_count == 0)
        sensors->ready(sensors->context);
}

/* A sample replaces all that its source said before. The dynamic values of one whose successor is
 * late begin to age, and once that hangs only the lasting ones stay. */
static void report_sample(const struct schema *schema, struct merge_source *source,
                          const struct sample *sample, enum sampler_news news)
{
    merge_withdraw(source);
    ARRAY_EACH (item, &sample->items) {
        struct reading reading = {item->part, schema_builtin(schema, item->name), item->value};
        if (news != SAMPLER_FRESH && schema_resource(schema, reading.resource)->interval_ms)
            reading.stale_since_ms = sample->time_ms;
        if (news != SAMPLER_HUNG || item->lasting || !reading.stale_since_ms)
            merge_report(source, &reading, MERGE_NEVER);
    }
}

static void note_gpus(struct feed *feed, const struct sample *sample, enum sampler_news news)
{
    struct sensors *sensors = feed->sensors;
    void (*checked)(void *context) = sensors->gpus_checked;
    bool sees_gpus = news == SAMPLER_FRESH && sample->items.count;
    if (sensors->gpu_feed && sensors->gpu_feed != feed)
        return;
    sensors->gpu_feed = sees_gpus ? feed : NULL;
    if (checked && (!sees_gpus || sample->time_ms >= sensors->check_asked_at_ms)) {
        sensors->gpus_checked = NULL;
        checked(sensors->context);
    }
}

static void take_sample(void *context, const struct sample *sample, enum sampler_news news)
{
    struct feed *feed = context;
    report_sample(feed->sensors->schema, &feed->source, sample, news);
    finish_report(feed);
    if (feed - feed->sensors->feeds < GPU_PROBES)
        note_gpus(feed, sample, news);
}

static void take_readings(void *context, const struct reading *readings, size_t count)
{
    struct feed *feed = context;
    for (size_t i = 0; i < count; i++)
        merge_report(&feed->source, &readings[i], MERGE_NEVER);
    finish_report(feed);
}

static struct feed *add_feed(struct sensors *sensors, enum merge_rank rank)
{
    struct feed *feed = &sensors->feeds[sensors->feed_count++];
    feed->sensors = sensors;
    merge_source_init(&feed->source, sensors->merge, rank);
    sensors->unheard_count++;
    return feed;
}

static bool start_probe(struct sensors *sensors, uv_loop_t *loop, const struct probe *probe,
                        const char *root, struct error *error)
{
    struct feed *feed = add_feed(sensors, MERGE_BUILT_IN);
    feed->sampler = sampler_start(loop, probe, root, PATIENCE_MS,
                                  (struct sampler_listener){take_sample, feed}, error);
    return feed->sampler;
}

/* What is said here ranks below the probe, and so shows while that hangs. */
static bool start_volume(struct sensors *sensors, uv_loop_t *loop, const char *path,
                         struct error *error)
{
    struct sample sample = {0};
    sample_boolean(&sample, "volume", false);
    sample_text(&sample, "volume_path", slice_of(path));
    merge_source_init(&sensors->volume_source, sensors->merge, MERGE_EXPORTER);
    report_sample(sensors->schema, &sensors->volume_source, &sample, SAMPLER_FRESH);
    sample_free(&sample);
    return !path || start_probe(sensors, loop, &probe_volume, path, error);
}

static bool start_exporters(struct sensors *sensors, uv_loop_t *loop, const struct config *config,
                            struct error *error)
{
    struct tls_context *trust = NULL;
    ARRAY_EACH (url, &config->exporters) {
        if (url->is_tls && !trust && !(trust = tls_context_for_client(NULL, error)))
            return error_prefix(error, "exporter %s", url->authority);
        struct feed *feed = add_feed(sensors, MERGE_EXPORTER);
        feed->exporter =
            exporter_start(loop, &(struct fetch_server){url, url->is_tls ? trust : NULL},
                           config->metrics, (struct reading_sink){take_readings, feed});
    }
    tls_context_drop(trust);
    return true;
}

struct sensors *sensors_start(uv_loop_t *loop, const struct config *config,
                              struct reading_sink sink, void (*ready)(void *context),
                              struct error *error)
{
    size_t feed_count = COUNT_OF(probes) + (config->volume.path != NULL) + config->exporters.count;
    struct sensors *sensors = memory_zeroed(1, sizeof(*sensors) + feed_count * sizeof(struct feed));
    sensors->schema = config->schema;
    sensors->merge = merge_create(sink);
    sensors->ready = ready;
    sensors->context = sink.context;

    for (size_t i = 0; i < COUNT_OF(probes); i++) {
        if (!start_probe(sensors, loop, probes[i], "", error))
            goto fail;
    }
    if (!start_volume(sensors, loop, config->volume.path, error) ||
        !topology_read(&sensors->topology, error))
        goto fail;
    merge_source_init(&sensors->topology_source, sensors->merge, MERGE_BUILT_IN);
    report_sample(config->schema, &sensors->topology_source, &sensors->topology.sample,
                  SAMPLER_FRESH);

    if (!start_exporters(sensors, loop, config, error))
        goto fail;
    sensors->elims = elims_start(loop, config, sensors->merge);
    return sensors;

fail:
    sensors_stop(sensors);
    return NULL;
}

void sensors_stop(struct sensors *sensors)
{
    if (!sensors)
        return;
    elims_stop(sensors->elims);
    for (size_t i = 0; i < sensors->feed_count; i++) {
        sampler_stop(sensors->feeds[i].sampler);
        if (sensors->feeds[i].exporter)
            exporter_stop(sensors->feeds[i].exporter);
    }
    merge_destroy(sensors->merge);
    topology_free(&sensors->topology);
    free(sensors);
}

void sensors_replay(struct sensors *sensors)
{
    merge_replay(sensors->merge);
}

bool sensors_check_gpus(struct sensors *sensors, void (*checked)(void *context))
{
    if (!sensors->gpu_feed)
        return false;
    sensors->check_asked_at_ms = clock_steady_ms();
    sensors->gpus_checked = checked;
    sampler_hurry(sensors->gpu_feed->sampler);
    return true;
}

const struct layout_cpu *sensors_cpus(const struct sensors *sensors, size_t *count)
{
    *count = sensors->topology.cpus.count;
    return sensors->topology.cpus.items;
}
