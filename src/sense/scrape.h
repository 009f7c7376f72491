/* Reads one metrics page at a steady pace, one scrape at a time, and gives out its values. They
 * are withdrawn after three intervals without a page, and one second at least. Every call is made
 * on the loop's thread. */
#pragma once

#include <uv.h>

#include "net/fetch.h"
#include "ontology/metric_reader.h"

struct scrape_options {
    const char *name; /* for the log: "instance a" */
    struct fetch_server server;
    const char *path;       /* follows the URL's own */
    const char *advice;     /* for the log, when there is no such page */
    const char *key_advice; /* likewise, when it wants a key; may be NULL */
    const struct metric_map *map;
    enum metric_source source;
    int64_t interval_ms;
    void (*began)(void *context); /* may be NULL */
    /* After each try, and when values are withdrawn. */
    void (*take)(void *context, const struct reading *readings, size_t count);
    void (*tried)(void *context, bool answered); /* after that; may be NULL */
    void *context;
};

/* It calls back only from the loop. The name and server are copied; other strings must last. */
struct scrape *scrape_start(uv_loop_t *loop, const struct scrape_options *options);

/* Calls back no more. The memory is freed as the loop runs out. */
void scrape_stop(struct scrape *scrape);

/* While it is paused nothing is asked for, and the values run out as usual. Both may be repeated.
 */
void scrape_pause(struct scrape *scrape);
void scrape_resume(struct scrape *scrape);
