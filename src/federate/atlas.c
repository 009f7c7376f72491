#include "federate/atlas.h"

#include "base/text.h"
#include "federate/synopsis.h"

struct page {
    struct entity entity;
    struct buffer summary; /* empty unless it is up */
    char *problem;         /* NULL while it is up, or has yet to be tried */
    double round_trip_ms;
    int64_t jobs;
};

struct atlas {
    const struct overflow_settings *settings;
    struct ontology *ontology; /* of the peers alone */
    struct page *pages;
    resource_id free[ASSET_COUNT], regions, jurisdictions;
};

static void put(struct ontology *ontology, struct entity entity, const char *name,
                struct value value)
{
    ontology_describe(ontology, entity, schema_builtin(ontology_schema(ontology), name), value);
}

static struct entity describe(const struct atlas *atlas, int peer, struct ontology *ontology)
{
    const struct page *page = &atlas->pages[peer];
    const char *name = atlas->settings->peers.items[peer].name;
    struct entity entity = ontology_add(ontology, ENTITY_CLUSTER, slice_of(name));
    ontology_undescribe(ontology, entity);
    synopsis_describe(buffer_slice(&page->summary), ontology, entity);
    put(ontology, entity, "cluster", value_string(name));
    put(ontology, entity, "cluster_peer", value_boolean(true));
    put(ontology, entity, "cluster_state",
        value_string(page->summary.size ? "up"
                     : page->problem    ? "away"
                                        : "connecting"));
    put(ontology, entity, "cluster_problem", value_string(page->problem));
    put(ontology, entity, "cluster_jobs_sent", value_number((double)page->jobs));
    if (page->summary.size)
        put(ontology, entity, "cluster_round_trip", value_number(page->round_trip_ms));
    return entity;
}

struct atlas *atlas_create(const struct overflow_settings *settings, const struct schema *schema)
{
    struct atlas *atlas = MEMORY_NEW(struct atlas);
    *atlas = (struct atlas){settings,
                            ontology_create(schema),
                            memory_zeroed(settings->peers.count + 1, sizeof(*atlas->pages)),
                            {[ASSET_GPU] = schema_builtin(schema, "cluster_gpus_free"),
                             [ASSET_CPU] = schema_builtin(schema, "cluster_cpus_free"),
                             [ASSET_MEM] = schema_builtin(schema, "cluster_mem_free")},
                            schema_builtin(schema, "cluster_regions"),
                            schema_builtin(schema, "cluster_jurisdictions")};
    for (int peer = 0; peer < (int)settings->peers.count; peer++)
        atlas->pages[peer].entity = describe(atlas, peer, atlas->ontology);
    return atlas;
}

void atlas_destroy(struct atlas *atlas)
{
    if (!atlas)
        return;
    for (size_t peer = 0; peer < atlas->settings->peers.count; peer++) {
        buffer_free(&atlas->pages[peer].summary);
        free(atlas->pages[peer].problem);
    }
    free(atlas->pages);
    ontology_destroy(atlas->ontology);
    free(atlas);
}

static void rewrite(struct atlas *atlas, int peer, struct slice summary, const char *problem)
{
    struct page *page = &atlas->pages[peer];
    page->summary.size = 0;
    buffer_append_slice(&page->summary, summary);
    free(page->problem);
    page->problem = text_copy(problem);
    describe(atlas, peer, atlas->ontology);
}

void atlas_hear(struct atlas *atlas, int peer, struct slice summary, double round_trip_ms)
{
    atlas->pages[peer].round_trip_ms = round_trip_ms;
    rewrite(atlas, peer, summary, NULL);
}

void atlas_lose(struct atlas *atlas, int peer, const char *problem)
{
    rewrite(atlas, peer, (struct slice){0}, problem);
}

void atlas_count(struct atlas *atlas, int peer, int64_t jobs)
{
    struct page *page = &atlas->pages[peer];
    page->jobs += jobs;
    put(atlas->ontology, page->entity, "cluster_jobs_sent", value_number((double)page->jobs));
}

bool atlas_is_up(const struct atlas *atlas, int peer)
{
    return atlas->pages[peer].summary.size;
}

/* A list that is unknown rules out nothing: the peer's own placement has the last word. */
static bool lacks_all(const struct atlas *atlas, size_t peer, resource_id resource,
                      const word_array *words)
{
    if (!words->count)
        return false;
    struct value list = ontology_get(atlas->ontology, atlas->pages[peer].entity, resource);
    bool lacks = list.type == VALUE_STRING;
    ARRAY_EACH (word, words)
        lacks = lacks && !synopsis_lists(slice_of(list.string), *word);
    return lacks;
}

uint64_t atlas_barred(const struct atlas *atlas, const struct request *request)
{
    const struct spec_security *security = &request_spec(request)->security;
    uint64_t barred = 0;
    for (size_t peer = 0; peer < atlas->settings->peers.count; peer++) {
        if (!atlas->settings->peers.items[peer].is_sent_work ||
            lacks_all(atlas, peer, atlas->regions, &security->regions) ||
            lacks_all(atlas, peer, atlas->jurisdictions, &security->jurisdictions))
            barred |= UINT64_C(1) << peer;
    }
    return barred;
}

struct bid {
    struct resreq_subject subject;
    bool has_room;
    double free; /* of what the request mainly needs */
};

static struct bid bid_of(const struct atlas *atlas, int peer, const struct request *request)
{
    const double each[ASSET_COUNT] = {
        [ASSET_GPU] = request->gpu_milli > 0 ? (double)request->gpu_milli / 1000
                                             : 0.001 * request_has_gpus(request),
        [ASSET_CPU] = request->cpu_milli > 0 ? (double)request->cpu_milli / 1000 : 1,
        [ASSET_MEM] = request->mem_bytes > 0 ? (double)request->mem_bytes / (1 << 20) : 0,
    };
    struct bid bid = {{atlas->ontology, atlas->pages[peer].entity}, true};
    ASSET_EACH (asset) {
        struct value value = ontology_get(atlas->ontology, bid.subject.entity, atlas->free[asset]);
        double idle = value.type == VALUE_NUMERIC ? value.number : 0;
        bid.has_room &= bound_admits(
            (struct bound){COMPARE_AT_LEAST, each[asset] * (double)request_least_members(request)},
            idle);
        if (asset == (request_has_gpus(request) ? ASSET_GPU : ASSET_CPU))
            bid.free = idle;
    }
    return bid;
}

static bool is_better(const struct resreq *resreq, const struct bid *a, const struct bid *b)
{
    if (a->has_room != b->has_room)
        return a->has_room;
    int order = resreq ? resreq_compare(resreq, &a->subject, &b->subject) : 0;
    return order ? order < 0 : a->free > b->free;
}

int atlas_choose(const struct atlas *atlas, const struct request *request, uint64_t passed,
                 bool needs_room)
{
    const struct overflow_settings *settings = atlas->settings;
    passed |= atlas_barred(atlas, request);
    int best = ATLAS_NONE;
    struct bid best_bid = {0};
    for (int peer = 0; peer < (int)settings->peers.count; peer++) {
        if (passed >> peer & 1 || !atlas_is_up(atlas, peer) ||
            atlas->pages[peer].jobs >= settings->peers.items[peer].most_jobs)
            continue;
        struct bid bid = bid_of(atlas, peer, request);
        if ((needs_room && !bid.has_room) ||
            (settings->resreq && !resreq_selects(settings->resreq, &bid.subject)) ||
            (best != ATLAS_NONE && !is_better(settings->resreq, &bid, &best_bid)))
            continue;
        best = peer;
        best_bid = bid;
    }
    return best;
}

void atlas_describe(const struct atlas *atlas, struct ontology *ontology)
{
    for (int peer = 0; peer < (int)atlas->settings->peers.count; peer++)
        describe(atlas, peer, ontology);
}
