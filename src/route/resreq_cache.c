#include "route/resreq_cache.h"

struct entry {
    struct list use;
    struct slice text;
    struct resreq *resreq;
};

static void drop_oldest(struct route_resreq_cache *cache)
{
    struct entry *entry = CONTAINER_OF(list_pop(&cache->by_use), struct entry, use);
    map_remove(&cache->by_text, entry->text);
    free((char *)entry->text.data);
    resreq_destroy(entry->resreq);
    free(entry);
}

void route_resreq_cache_free(struct route_resreq_cache *cache)
{
    while (cache->by_text.count)
        drop_oldest(cache);
    map_free(&cache->by_text);
}

static struct resreq *compile(struct slice text, const struct ontology *ontology,
                              struct error *error)
{
    size_t offset = 0;
    struct resreq *resreq = resreq_compile(text, ontology, &offset, error);
    if (!resreq) {
        resreq_show_fault(text, offset, error);
        return NULL;
    }
    const char *section = resreq_other_section(resreq);
    if (!section)
        return resreq;
    error_fill(error, ERROR_INVALID, "%s has no meaning in routing; use only select and order",
               section);
    resreq_destroy(resreq);
    return NULL;
}

const struct resreq *route_resreq_cache_get(struct route_resreq_cache *cache, struct slice text,
                                            const struct ontology *ontology, struct error *error)
{
    if (!cache->by_text.count)
        list_init(&cache->by_use);
    struct entry *entry = map_get(&cache->by_text, text);
    if (entry) {
        list_remove(&entry->use);
    } else {
        struct resreq *resreq = compile(text, ontology, error);
        if (!resreq)
            return NULL;
        if (cache->by_text.count == ROUTE_RESREQ_CACHE_SIZE)
            drop_oldest(cache);
        entry = MEMORY_NEW(struct entry);
        *entry = (struct entry){.text = {slice_copy(text), text.size}, .resreq = resreq};
        map_put(&cache->by_text, entry->text, entry);
    }
    list_append(&cache->by_use, &entry->use);
    return entry->resreq;
}
