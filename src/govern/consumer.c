#include "govern/consumer.h"

#include "base/map.h"
#include "base/suggest.h"
#include "base/text.h"

struct consumer_tree {
    ARRAY(struct consumer *) all; /* parents before their children */
    struct map by_path;
};

static struct consumer *add_child(struct consumer_tree *tree, struct consumer *parent,
                                  struct slice path)
{
    struct consumer *consumer = MEMORY_NEW(struct consumer);
    consumer->path = slice_copy(path);
    consumer->parent = parent;
    consumer->index = (uint32_t)tree->all.count;
    consumer->allowance = allowance_open();
    if (parent)
        ARRAY_PUSH(&parent->children, consumer);
    ARRAY_PUSH(&tree->all, consumer);
    map_put(&tree->by_path, slice_of(consumer->path), consumer);
    return consumer;
}

struct consumer_tree *consumer_tree_create(void)
{
    struct consumer_tree *tree = MEMORY_NEW(struct consumer_tree);
    add_child(tree, add_child(tree, NULL, SLICE("/")), SLICE(CONSUMER_DEFAULT_PATH));
    return tree;
}

static void free_policy(struct policy *policy)
{
    ARRAY_FREE(&policy->own.list);
    ARRAY_FREE(&policy->lend.list);
    ARRAY_FREE(&policy->borrow.list);
    ARRAY_FREE(&policy->limit.list);
    ARRAY_FREE(&policy->unpreemptible.list);
}

static void destroy_consumer(struct consumer *consumer)
{
    ARRAY_EACH (override, &consumer->overrides)
        free_policy(&override->policy);
    free_policy(&consumer->policy);
    ARRAY_FREE(&consumer->overrides);
    ARRAY_FREE(&consumer->children);
    free(consumer->path);
    free(consumer);
}

void consumer_tree_destroy(struct consumer_tree *tree)
{
    if (!tree)
        return;
    ARRAY_EACH (consumer, &tree->all)
        destroy_consumer(*consumer);
    ARRAY_FREE(&tree->all);
    map_free(&tree->by_path);
    free(tree);
}

struct consumer *consumer_tree_root(const struct consumer_tree *tree)
{
    return tree->all.items[0];
}

static struct slice without_final_slash(struct slice path)
{
    path.size -= path.size > 1 && slice_ends_with(path, "/");
    return path;
}

size_t consumer_tree_count(const struct consumer_tree *tree)
{
    return tree->all.count;
}

struct consumer *consumer_tree_at(const struct consumer_tree *tree, size_t index)
{
    return tree->all.items[index];
}

struct consumer *consumer_tree_find(const struct consumer_tree *tree, struct slice path)
{
    return map_get(&tree->by_path, without_final_slash(path));
}

static bool is_step(struct slice step)
{
    if (step.size == 0 || slice_is(step, ".") || slice_is(step, ".."))
        return false;
    while (step.size) {
        size_t size = schema_name_character(step);
        if (!size && step.data[0] != '.' && step.data[0] != '-' && step.data[0] != '@')
            return false;
        step = slice_skip(step, size ? size : 1);
    }
    return true;
}

static bool check_path(struct slice path, struct error *error)
{
    if (path.size > CONSUMER_MAX_PATH_BYTES)
        return error_invalid(error, "the limit for a consumer's path is %d bytes",
                             CONSUMER_MAX_PATH_BYTES);
    if (!slice_starts_with(path, "/"))
        return error_invalid(error, "a consumer's path starts with a slash; write '/%s'",
                             TEXT_SHOWN(path));
    for (struct slice rest = slice_skip(path, 1); rest.size;) {
        if (!is_step(slice_cut(&rest, '/'))) {
            return error_invalid(error,
                                 "'%s' is not a consumer's path; write it like /research/vision, "
                                 "with letters, digits and . _ - @",
                                 TEXT_SHOWN(path));
        }
    }
    return true;
}

static struct consumer *find_or_add(struct consumer_tree *tree, struct slice path)
{
    struct consumer *consumer =
        path.size ? map_get(&tree->by_path, path) : consumer_tree_root(tree);
    if (consumer)
        return consumer;
    const char *slash = memrchr(path.data, '/', path.size);
    struct slice parent = {path.data, (size_t)(slash - path.data)};
    return add_child(tree, find_or_add(tree, parent), path);
}

struct consumer *consumer_tree_add(struct consumer_tree *tree, struct slice path,
                                   struct error *error)
{
    if (!check_path(path, error))
        return NULL;
    if (tree->all.count >= CONSUMER_MAX_COUNT) {
        error_fill(error, ERROR_INVALID, "the limit is a million consumers, parents included");
        return NULL;
    }
    return find_or_add(tree, without_final_slash(path));
}

/* Also finds a leaf that was named without its parents: "vision" for /research/vision. */
static void suggest_leaf(const struct consumer_tree *tree, struct slice path, struct error *error)
{
    struct suggestion suggestion = {.word = path};
    ARRAY_EACH (each, &tree->all) {
        const struct consumer *consumer = *each;
        if (consumer->children.count)
            continue;
        struct slice step = {0};
        for (struct slice rest = slice_of(consumer->path); rest.size;)
            step = slice_cut(&rest, '/');
        if (slice_equal(step, slice_skip(path, slice_starts_with(path, "/")))) {
            suggestion.best = consumer->path;
            break;
        }
        suggest_offer(&suggestion, consumer->path);
    }
    if (!suggest_append(&suggestion, error))
        error_append(error, "; add it under 'consumers' in the configuration");
}

const struct consumer *consumer_tree_leaf(const struct consumer_tree *tree, struct slice path,
                                          struct error *error)
{
    const struct consumer *consumer = consumer_tree_find(tree, path);
    if (!consumer) {
        error_fill(error, ERROR_INVALID, "there is no consumer '%s'", TEXT_SHOWN(path));
        suggest_leaf(tree, path, error);
        return NULL;
    }
    const struct consumer *leaf = consumer;
    while (leaf->children.count)
        leaf = leaf->children.items[0];
    if (leaf == consumer)
        return leaf;
    error_fill(error, ERROR_INVALID,
               "consumer '%s' has children, and work belongs to leaves; use one such as '%s'",
               TEXT_SHOWN(path), leaf->path);
    return NULL;
}

static bool ends_with_names(const char *path, struct slice tail)
{
    size_t size = strlen(path);
    if (slice_starts_with(tail, "/"))
        return slice_is(tail, path);
    return size > tail.size && path[size - tail.size - 1] == '/' &&
           slice_is(tail, path + size - tail.size);
}

bool consumer_tree_resolve(const struct consumer_tree *tree, struct request *request,
                           struct error *error)
{
    if (request->consumer || !request->namespace)
        return true;
    struct suggestion suggestion = {slice_of(request->namespace)};
    const struct consumer *found = NULL;
    const struct consumer *inner = NULL;
    ARRAY_EACH (each, &tree->all) {
        if (!ends_with_names((*each)->path, suggestion.word))
            continue;
        if ((*each)->children.count)
            inner = *each;
        else if (found)
            return error_invalid(error,
                                 "namespace '%s' could be %s or %s; give one as the consumer",
                                 request->namespace, found->path, (*each)->path);
        else
            found = *each;
    }
    if (found) {
        request->consumer = text_copy(found->path);
        return true;
    }
    if (inner && !consumer_tree_leaf(tree, slice_of(inner->path), error))
        return error_prefix(error, "namespace '%s'", request->namespace);
    ARRAY_EACH (each, &tree->all) {
        if (!(*each)->children.count)
            suggest_offer(&suggestion, strrchr((*each)->path, '/') + 1);
    }
    error_invalid(error, "no consumer's path ends with the namespace '%s'", request->namespace);
    if (!suggest_append(&suggestion, error))
        error_append(error, "; `tutti consumers` lists them, and --consumer chooses one");
    return false;
}

void consumer_tree_settle(struct consumer_tree *tree)
{
    ARRAY_EACH (each, &tree->all) {
        if ((*each)->parent)
            allowance_inherit(&(*each)->allowance, &(*each)->parent->allowance);
    }
}

const struct policy *consumer_policy(const struct consumer *consumer, uint32_t plan, uint32_t group,
                                     enum policy_key key)
{
    const struct policy *best = &consumer->policy;
    int best_fit = 0;
    ARRAY_EACH (override, &consumer->overrides) {
        int fit = 2 * (override->plan != POLICY_ANY) + (override->group != POLICY_ANY);
        if ((override->plan == plan || override->plan == POLICY_ANY) &&
            (override->group == group || override->group == POLICY_ANY) && fit > best_fit &&
            policy_states(&override->policy, key)) {
            best = &override->policy;
            best_fit = fit;
        }
    }
    return best;
}
