#include "request/sequence.h"

#include "base/map.h"
#include "base/suggest.h"
#include "base/text.h"

enum {
    MOST_NAMES_TOLD = 6
};

void sequence_add(struct sequence *sequence, const struct request *request)
{
    ARRAY_PUSH(&sequence->steps, (struct sequence_step){request});
}

void sequence_free(struct sequence *sequence)
{
    ARRAY_EACH (step, &sequence->steps) {
        ARRAY_FREE(&step->before);
        ARRAY_FREE(&step->ids);
    }
    ARRAY_FREE(&sequence->steps);
    ARRAY_FREE(&sequence->order);
}

/* last, 12, a12 or a12.3 */
static bool looks_like_id(struct slice word)
{
    size_t first = slice_starts_with(word, "a");
    bool is_number = word.size > first;
    for (size_t i = first; i < word.size; i++)
        is_number &= (word.data[i] >= '0' && word.data[i] <= '9') || (first && word.data[i] == '.');
    return is_number || slice_is(word, "last");
}

static bool refuse_name(const struct sequence *sequence, struct slice word, bool allows_ids,
                        struct error *error)
{
    if (allows_ids && sequence->steps.count == 1)
        return error_invalid(error,
                             "after: '%s' is not an id; give one that `tutti jobs` lists, or last",
                             TEXT_SHOWN(word));
    struct suggestion suggestion = {word};
    ARRAY_EACH (step, &sequence->steps) {
        if (step->request->name)
            suggest_offer(&suggestion, step->request->name);
    }
    error_invalid(error, "after: nothing here is named '%s'", TEXT_SHOWN(word));
    if (!suggest_append(&suggestion, error))
        error_append(error, "; give the name of another%s", allows_ids ? ", or a job's id" : "");
    return false;
}

/* `names` gives a step, or the sequence itself for a name that several have. */
static bool resolve(struct sequence *sequence, struct sequence_step *step, const struct map *names,
                    bool allows_ids, struct error *error)
{
    for (struct slice rest = slice_of(step->request->after); rest.size;) {
        struct slice word = slice_cut(&rest, ',');
        const void *found = map_get(names, word);
        const struct sequence_step *other = found;
        if (allows_ids && looks_like_id(word) && (!found || other == step))
            ARRAY_PUSH(&step->ids, word);
        else if (!found)
            return refuse_name(sequence, word, allows_ids, error);
        else if (found == sequence)
            return error_invalid(error, "after: several are named '%s'; give each its own name",
                                 TEXT_SHOWN(word));
        else if (request_spec(step->request)->workload.dependencies == DEPENDENCIES_NONE)
            return error_invalid(error, "after: its task.dependencies is none; make that dag");
        else
            ARRAY_PUSH(&step->before, (size_t)(other - sequence->steps.items));
    }
    return true;
}

/* A depth-first walk, whose stack is the path from where it began. */
struct visit {
    size_t step;
    size_t next; /* among its `before` */
};

struct walk {
    ARRAY(struct visit) path;
    enum {
        UNSEEN,
        ON_PATH,
        PLACED
    } * marks;
};

static bool refuse_cycle(struct sequence *sequence, const struct walk *walk, size_t again,
                         struct error *error)
{
    size_t first = 0;
    while (walk->path.items[first].step != again)
        first++;
    sequence->culprit = again;
    error_invalid(error, "after: this makes a cycle, ");
    for (size_t i = first; i < walk->path.count && i - first <= MOST_NAMES_TOLD; i++) {
        const char *name = sequence->steps.items[walk->path.items[i].step].request->name;
        error_append(error, "%s after ",
                     i - first < MOST_NAMES_TOLD ? TEXT_SHOWN(slice_of(name)) : "...");
    }
    error_append(error, "%s; remove one of those",
                 TEXT_SHOWN(slice_of(sequence->steps.items[again].request->name)));
    return false;
}

static bool place(struct sequence *sequence, struct walk *walk, size_t root, struct error *error)
{
    walk->marks[root] = ON_PATH;
    ARRAY_PUSH(&walk->path, (struct visit){root});
    while (walk->path.count) {
        struct visit *top = &walk->path.items[walk->path.count - 1];
        const struct sequence_step *step = &sequence->steps.items[top->step];
        if (top->next == step->before.count) {
            walk->marks[top->step] = PLACED;
            ARRAY_PUSH(&sequence->order, top->step);
            walk->path.count--;
            continue;
        }
        size_t other = step->before.items[top->next++];
        if (walk->marks[other] == ON_PATH)
            return refuse_cycle(sequence, walk, other, error);
        if (walk->marks[other] == UNSEEN) {
            walk->marks[other] = ON_PATH;
            ARRAY_PUSH(&walk->path, (struct visit){other});
        }
    }
    return true;
}

bool sequence_settle(struct sequence *sequence, bool allows_ids, struct error *error)
{
    size_t count = sequence->steps.count;
    struct map names = {0};
    for (size_t i = 0; i < count && !(allows_ids && count == 1); i++) {
        struct slice name = slice_of(sequence->steps.items[i].request->name);
        if (map_put(&names, name, &sequence->steps.items[i]))
            map_put(&names, name, sequence);
    }
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = resolve(sequence, &sequence->steps.items[sequence->culprit = i], &names, allows_ids,
                     error);
    struct walk walk = {.marks = memory_zeroed(count + 1, sizeof(*walk.marks))};
    for (size_t i = 0; ok && i < count; i++)
        ok = walk.marks[i] == PLACED || place(sequence, &walk, i, error);
    ARRAY_FREE(&walk.path);
    free(walk.marks);
    map_free(&names);
    return ok;
}
