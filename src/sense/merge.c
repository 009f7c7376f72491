/* A cell is one resource of one part. It holds a claim from each source that reports it, in order
 * of precedence, so the last claim wins. A cell without claims lasts until the next flush. */
#include "sense/merge.h"

#include "base/array.h"
#include "base/buffer.h"
#include "base/map.h"
#include "base/text.h"

struct claim {
    struct list in_cell;
    struct list in_source;
    struct cell *cell;
    const struct merge_source *source;
    struct value value; /* owns its string */
    int64_t expires_ms;
    int64_t stale_since_ms;
};

struct cell {
    struct list in_merge;
    struct list in_touched;
    struct list claims;
    struct reading told; /* what the sink last heard; owns its string */
    size_t key_size;
    char key[]; /* the resource's id, then the part and a NUL */
};

struct merge {
    struct reading_sink sink;
    struct map cells_by_key;
    struct list cells;
    struct list touched;
    struct buffer key;
    int64_t next_expiry_ms;
};

static bool same_value(struct value a, struct value b)
{
    if (a.type != b.type || a.type == VALUE_UNKNOWN)
        return a.type == b.type;
    if (a.type == VALUE_STRING)
        return strcmp(a.string, b.string) == 0;
    return a.type == VALUE_BOOLEAN ? a.boolean == b.boolean : a.number == b.number;
}

static void assign(struct value *owned, struct value value)
{
    if (same_value(*owned, value))
        return;
    if (owned->type == VALUE_STRING)
        free((char *)owned->string);
    *owned = value.type == VALUE_STRING ? value_string(text_copy(value.string)) : value;
}

static void touch(struct merge *merge, struct cell *cell)
{
    if (list_is_empty(&cell->in_touched))
        list_append(&merge->touched, &cell->in_touched);
}

static void drop_claim(struct merge *merge, struct claim *claim)
{
    touch(merge, claim->cell);
    list_remove(&claim->in_cell);
    list_remove(&claim->in_source);
    assign(&claim->value, value_unknown());
    free(claim);
}

static void drop_cell(struct merge *merge, struct cell *cell)
{
    map_remove(&merge->cells_by_key, (struct slice){cell->key, cell->key_size});
    list_remove(&cell->in_merge);
    list_remove(&cell->in_touched);
    assign(&cell->told.value, value_unknown());
    free(cell);
}

struct merge *merge_create(struct reading_sink sink)
{
    struct merge *merge = MEMORY_NEW(struct merge);
    *merge = (struct merge){.sink = sink, .next_expiry_ms = MERGE_NEVER};
    list_init(&merge->cells);
    list_init(&merge->touched);
    return merge;
}

void merge_destroy(struct merge *merge)
{
    if (!merge)
        return;
    LIST_EACH (struct cell, cell, &merge->cells, in_merge) {
        LIST_EACH (struct claim, claim, &cell->claims, in_cell)
            drop_claim(merge, claim);
        drop_cell(merge, cell);
    }
    map_free(&merge->cells_by_key);
    buffer_free(&merge->key);
    free(merge);
}

void merge_source_init(struct merge_source *source, struct merge *merge, enum merge_rank rank)
{
    *source = (struct merge_source){.merge = merge, .rank = rank};
    list_init(&source->claims);
}

static struct cell *cell_for(struct merge *merge, const struct reading *reading)
{
    struct buffer *key = &merge->key;
    key->size = 0;
    buffer_append(key, &reading->resource, sizeof(reading->resource));
    buffer_append_slice(key, slice_of(reading->part));
    struct cell *cell = map_get(&merge->cells_by_key, buffer_slice(key));
    if (cell)
        return cell;
    cell = memory_zeroed(1, sizeof(*cell) + key->size + 1);
    memcpy(cell->key, key->data, key->size);
    cell->key_size = key->size;
    cell->told.resource = reading->resource;
    cell->told.part = reading->part ? cell->key + sizeof(reading->resource) : NULL;
    list_init(&cell->claims);
    list_init(&cell->in_touched);
    list_append(&merge->cells, &cell->in_merge);
    map_put(&merge->cells_by_key, (struct slice){cell->key, cell->key_size}, cell);
    return cell;
}

void merge_report(struct merge_source *source, const struct reading *reading, int64_t expires_ms)
{
    struct merge *merge = source->merge;
    struct cell *cell = cell_for(merge, reading);
    touch(merge, cell);
    struct list *position = &cell->claims;
    LIST_EACH (struct claim, claim, &cell->claims, in_cell) {
        if (claim->source == source)
            drop_claim(merge, claim);
        else if (claim->source->rank > source->rank && position == &cell->claims)
            position = &claim->in_cell;
    }
    if (reading->value.type == VALUE_UNKNOWN)
        return;
    struct claim *claim = MEMORY_NEW(struct claim);
    *claim = (struct claim){.cell = cell,
                            .source = source,
                            .expires_ms = expires_ms,
                            .stale_since_ms = reading->stale_since_ms};
    assign(&claim->value, reading->value);
    list_append(position, &claim->in_cell);
    list_append(&source->claims, &claim->in_source);
    if (expires_ms < merge->next_expiry_ms)
        merge->next_expiry_ms = expires_ms;
}

void merge_withdraw(struct merge_source *source)
{
    LIST_EACH (struct claim, claim, &source->claims, in_source)
        drop_claim(source->merge, claim);
}

int64_t merge_next_expiry_ms(const struct merge *merge)
{
    return merge->next_expiry_ms;
}

void merge_expire(struct merge *merge, int64_t now_ms)
{
    merge->next_expiry_ms = MERGE_NEVER;
    LIST_EACH (struct cell, cell, &merge->cells, in_merge) {
        LIST_EACH (struct claim, claim, &cell->claims, in_cell) {
            if (claim->expires_ms <= now_ms)
                drop_claim(merge, claim);
            else if (claim->expires_ms < merge->next_expiry_ms)
                merge->next_expiry_ms = claim->expires_ms;
        }
    }
}

static const struct claim *winner(const struct cell *cell)
{
    static const struct claim nobody;
    return list_is_empty(&cell->claims)
               ? &nobody
               : CONTAINER_OF(cell->claims.previous, struct claim, in_cell);
}

void merge_flush(struct merge *merge)
{
    ARRAY(struct reading) news = {0};
    LIST_EACH (struct cell, cell, &merge->touched, in_touched) {
        const struct claim *claim = winner(cell);
        if (!same_value(cell->told.value, claim->value) ||
            cell->told.stale_since_ms != claim->stale_since_ms) {
            assign(&cell->told.value, claim->value);
            cell->told.stale_since_ms = claim->stale_since_ms;
            ARRAY_PUSH(&news, cell->told);
        }
    }
    if (news.count)
        merge->sink.take(merge->sink.context, news.items, news.count);
    ARRAY_FREE(&news);
    LIST_EACH (struct cell, cell, &merge->touched, in_touched) {
        list_remove(&cell->in_touched);
        if (list_is_empty(&cell->claims))
            drop_cell(merge, cell);
    }
}

void merge_replay(const struct merge *merge)
{
    ARRAY(struct reading) all = {0};
    LIST_EACH (struct cell, cell, &merge->cells, in_merge) {
        if (cell->told.value.type != VALUE_UNKNOWN)
            ARRAY_PUSH(&all, cell->told);
    }
    if (all.count)
        merge->sink.take(merge->sink.context, all.items, all.count);
    ARRAY_FREE(&all);
}
