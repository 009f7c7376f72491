#include "sense/exporter.h"

#include "base/memory.h"
#include "base/text.h"
#include "sense/scrape.h"

enum {
    INTERVAL_MS = 1000
};

struct exporter {
    struct scrape *scrape;
};

struct exporter *exporter_start(uv_loop_t *loop, const struct fetch_server *server,
                                const struct metric_map *map, struct reading_sink sink)
{
    const struct url *url = server->url;
    char *name = text_format("exporter %s%s", url->authority, url->path);
    struct scrape_options options = {
        .name = name,
        .server = *server,
        .path = url->path[0] ? "" : "/metrics",
        .advice = "give the whole URL of its page under exporters",
        .map = map,
        .source = METRIC_FROM_EXPORTER,
        .interval_ms = INTERVAL_MS,
        .take = sink.take,
        .context = sink.context,
    };
    struct exporter *exporter = MEMORY_NEW(struct exporter);
    exporter->scrape = scrape_start(loop, &options);
    free(name);
    return exporter;
}

void exporter_stop(struct exporter *exporter)
{
    if (exporter)
        scrape_stop(exporter->scrape);
    free(exporter);
}
