#include "names.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

struct memory {
    int64_t bytes;
    int names;
};

struct name {
    enum name_kind kind;
    uint64_t first, last;
    int count; /* a handle may be retained */
    void *context;
    struct memory *memory;
    struct name *next; /* among those taken out */
};

static struct {
    pthread_mutex_t mutex;
    void *tree;
    /* For twalk(), which passes nothing on. */
    const void *sought;
    struct name *found;
} names = {PTHREAD_MUTEX_INITIALIZER};

/* Those that overlap are equal. */
static int compare(const void *first, const void *second)
{
    const struct name *a = first, *b = second;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    return (a->first > b->last) - (a->last < b->first);
}

static struct name *find(enum name_kind kind, uint64_t first, uint64_t span)
{
    void *node = tfind(&(struct name){kind, first, first + span - 1}, &names.tree, compare);
    return node ? *(struct name **)node : NULL;
}

/* Returns the refund. */
static int64_t destroy(struct name *name)
{
    struct memory *memory = name->memory;
    int64_t bytes = --memory->names ? 0 : memory->bytes;
    if (!memory->names)
        free(memory);
    free(name);
    return bytes;
}

/* Where there is no memory to note a name, its charge stays until the process ends. */
static void insert(const struct name *like)
{
    struct name *name = malloc(sizeof(*name));
    if (!name)
        return;
    *name = *like;
    name->memory->names++;
    void *node = tsearch(name, &names.tree, compare);
    if (node && *(struct name **)node != name)
        (*(struct name **)node)->count++;
    if (!node || *(struct name **)node != name)
        destroy(name);
}

enum cuda_status names_add(enum name_kind kind, const uint64_t *value,
                           const struct attempt *attempt)
{
    struct memory *memory =
        attempt->status == CUDA_OK && attempt->bytes ? malloc(sizeof(*memory)) : NULL;
    if (!memory)
        return attempt->status;
    *memory = (struct memory){attempt->bytes};
    struct name name = {kind, *value, *value, 1, .memory = memory};
    if (kind != NAME_HANDLE) /* that outlives its context */
        CUDA(cuCtxGetCurrent, &name.context);
    names_release(names_take(kind, *value, 1),
                  true); /* it was freed in some way that is not seen */
    pthread_mutex_lock(&names.mutex);
    insert(&name);
    pthread_mutex_unlock(&names.mutex); /* NOLINT(clang-analyzer-unix.Malloc): the tree has it */
    return CUDA_OK;
}

void names_add_alias(enum name_kind kind, uint64_t value, enum name_kind alias_kind, uint64_t alias,
                     uint64_t span)
{
    pthread_mutex_lock(&names.mutex);
    const struct name *name = find(kind, value, 1);
    if (name)
        insert(&(struct name){alias_kind, alias, alias + span - 1, 1, .memory = name->memory});
    pthread_mutex_unlock(&names.mutex);
}

struct name *names_take(enum name_kind kind, uint64_t value, uint64_t span)
{
    struct name *taken = NULL;
    pthread_mutex_lock(&names.mutex);
    for (struct name *name; span && (name = find(kind, value, span)) && !--name->count;) {
        tdelete(name, &names.tree, compare);
        name->next = taken;
        taken = name;
    }
    pthread_mutex_unlock(&names.mutex);
    return taken;
}

static void collect(const void *node, VISIT visit, int depth)
{
    (void)depth;
    struct name *name = *(struct name *const *)node;
    if ((visit == postorder || visit == leaf) && name->context == names.sought) {
        name->next = names.found;
        names.found = name;
    }
}

struct name *names_take_context(const void *context)
{
    pthread_mutex_lock(&names.mutex);
    names.sought = context;
    names.found = NULL;
    if (context)
        twalk(names.tree, collect);
    struct name *taken = names.found;
    for (const struct name *name = taken; name; name = name->next)
        tdelete(name, &names.tree, compare);
    pthread_mutex_unlock(&names.mutex);
    return taken;
}

void names_release(struct name *taken, bool is_freed)
{
    if (!taken)
        return;
    int64_t refund_bytes = 0;
    pthread_mutex_lock(&names.mutex);
    for (struct name *next; taken; taken = next) {
        next = taken->next;
        taken->count = 1;
        if (!is_freed)
            insert(taken);
        refund_bytes += destroy(taken);
    }
    pthread_mutex_unlock(&names.mutex);
    if (refund_bytes)
        account_add(-refund_bytes);
}
