#include "ledger/payer.h"

#include <stdlib.h>

#include "request/labels.h"
#include "wire/msgpack.h"

void payers_free(struct payers *payers)
{
    map_free(&payers->texts);
    map_free(&payers->all);
    arena_free(&payers->arena);
}

const char *payers_text(struct payers *payers, struct slice text)
{
    if (!text.size)
        return NULL;
    char *copy = map_get(&payers->texts, text);
    if (!copy) {
        copy = arena_copy(&payers->arena, text);
        map_put(&payers->texts, (struct slice){copy, text.size}, copy);
    }
    return copy;
}

static struct slice key_of(const struct payer *payer)
{
    return (struct slice){(const char *)payer, offsetof(struct payer, index)};
}

const struct payer *payers_find(struct payers *payers, const struct payer *like)
{
    struct payer *payer = map_get(&payers->all, key_of(like));
    if (!payer) {
        payer = ARENA_NEW(&payers->arena, struct payer);
        *payer = *like;
        payer->index = payers->all.count;
        map_put(&payers->all, key_of(payer), payer);
    }
    return payer;
}

const struct payer *payers_decode(struct payers *payers, struct slice consumer, struct slice user,
                                  struct slice group, struct slice labels)
{
    char *text = NULL;
    bool ok = labels_decode(&text, labels, &(struct error){0});
    struct payer like = {
        .consumer = payers_text(payers, msgpack_bytes(consumer)),
        .user = payers_text(payers, msgpack_bytes(user)),
        .labels = payers_text(payers, slice_of(text)),
        .group = payers_text(payers, msgpack_bytes(group)),
    };
    free(text);
    return ok && like.consumer ? payers_find(payers, &like) : NULL;
}
