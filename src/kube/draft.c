#include "kube/draft.h"

#include <inttypes.h>
#include <xxhash.h>

#include "base/suggest.h"
#include "base/text.h"
#include "base/units.h"
#include "kube/fence.h"
#include "kube/peers.h"
#include "kube/shares.h"
#include "request/spec_field.h"

#define PREFIX KUBE_GROUP "/"

enum {
    MOST_PRIORITY = 1000000,
    MOST_GPU_MILLI = 1024 * 1000,
};

bool kube_pods_are_alike(struct kube_world *world, const struct kube_pod *a,
                         const struct kube_pod *b)
{
    if (kube_needs_digest(&a->needs) != kube_needs_digest(&b->needs))
        return false;
    struct fence *fences[] = {kube_fence_of(world, a), kube_fence_of(world, b)};
    bool are = fences[0]->print == fences[1]->print;
    fence_drop(fences[0]);
    fence_drop(fences[1]);
    return are;
}

double kube_in_unit(const struct schema *schema, resource_id resource, double amount)
{
    double bytes = units_size_of(schema_resource(schema, resource)->unit);
    return bytes > 0 ? amount / bytes : amount;
}

/* A member must have some CPU, where a pod need not; and beyond one GPU, only whole ones. */
static struct assets amounts_of(const struct kube_world *world, const struct kube_pod *pod)
{
    struct assets amounts = pod->needs.assets;
    amounts.of[ASSET_CPU] += !amounts.of[ASSET_CPU];
    int64_t milli = kube_pod_gpu_milli(world, pod);
    milli = milli > 1000 ? (milli + 999) / 1000 * 1000 : milli;
    amounts.of[ASSET_GPU] = milli < MOST_GPU_MILLI ? milli : MOST_GPU_MILLI;
    return amounts;
}

/* With `in_full`, its CPUs, GPUs and memory too. */
static void put_usage(const struct kube_world *world, const struct kube_pod *pod, bool in_full,
                      struct buffer *out)
{
    struct assets amounts = amounts_of(world, pod);
    const char *before = " rusage[";
    if (in_full) {
        buffer_printf(out, " rusage[ncpus=%.3f:ngpus=%.3f:mem=%.6f",
                      (double)amounts.of[ASSET_CPU] / 1000, (double)amounts.of[ASSET_GPU] / 1000,
                      (double)amounts.of[ASSET_MEM] / (double)UNITS_MIB);
        before = ":";
    }
    size_t count = 0;
    ARRAY_EACH (extra, &pod->needs.extras) {
        resource_id id = cluster_extended_resource(world->settings, slice_of(extra->name));
        if (id == RESOURCE_NONE || ++count > KUBE_MOST_EXTRAS)
            continue;
        buffer_printf(out, "%s%s=%.6f", before, schema_resource(world->schema, id)->name,
                      kube_in_unit(world->schema, id, extra->amount));
        before = ":";
    }
    buffer_append_text(out, before[0] == ':' ? "]" : "");
}

/* Parts that differ are the terms of a compound resReq, each with whatever the request had. */
static void set_amounts(const struct kube_world *world, const struct kube_part *parts, size_t count,
                        struct request *request)
{
    struct buffer resreq = {0};
    const char *own = request->resreq ? request->resreq : "";
    request->members = 0;
    for (const struct kube_part *part = parts; part < parts + count; part++) {
        request->members += part->count;
        if (count > 1)
            buffer_printf(&resreq, "%s%" PRId64 "*{", part > parts ? " + " : "", part->count);
        buffer_append_text(&resreq, own);
        put_usage(world, part->pod, count > 1, &resreq);
        buffer_append_text(&resreq, count > 1 ? "}" : "");
    }
    free(request->resreq);
    request->resreq = resreq.size ? slice_copy(slice_trim(buffer_slice(&resreq))) : NULL;
    buffer_free(&resreq);
    ARRAY_PUSH(&request->command, text_copy("pod"));
    if (count > 1)
        return;
    struct assets amounts = amounts_of(world, parts->pod);
    request->cpu_milli = amounts.of[ASSET_CPU];
    request->mem_bytes = amounts.of[ASSET_MEM] ? amounts.of[ASSET_MEM] : REQUEST_UNSET;
    request->gpu_milli = amounts.of[ASSET_GPU] ? amounts.of[ASSET_GPU] : REQUEST_UNSET;
    if (parts->pod->needs.gpu_mem_bytes && !amounts.of[ASSET_GPU])
        request->gpu_mem_bytes = parts->pod->needs.gpu_mem_bytes;
}

static void set_standing(const struct kube_pod *pod, struct request *request)
{
    request->requeue = false;
    if (pod->priority)
        request->priority = pod->priority > MOST_PRIORITY    ? MOST_PRIORITY
                            : pod->priority < -MOST_PRIORITY ? -MOST_PRIORITY
                                                             : pod->priority;
}

static bool states_amounts(struct slice resreq)
{
    char *text = slice_copy(resreq);
    bool does = strpbrk(text, "{}") || strcasestr(text, "rusage");
    free(text);
    return does;
}

static bool set_field(struct request *request, const char *name, struct slice text,
                      struct error *error)
{
    static const char *const flags[] = {"priority", "preemptible", "resreq", "group", "labels"};
    if (strcmp(name, "resreq") == 0 && states_amounts(text))
        return error_invalid(error, "the pod's own spec says how much it needs; remove rusage, "
                                    "and any terms in braces");
    struct suggestion suggestion = {slice_of(name)};
    suggest_offer(&suggestion, "gang-size");
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        suggest_offer(&suggestion, flags[i]);
        if (strcmp(name, flags[i]) != 0)
            continue;
        const struct request_field *flag = request_field_of(name);
        bool ok = true;
        do {
            struct slice item = flag->type == REQUEST_PAIRS ? slice_cut(&text, ',') : text;
            ok = request_set(request, flag, slice_trim(item), error);
        } while (ok && flag->type == REQUEST_PAIRS && text.size);
        return ok;
    }
    const struct spec_field *field = spec_field_find(slice_of(name), error);
    if (!field) {
        suggest_append(&suggestion, error);
        return false;
    }
    if (field->type == SPEC_FLAG && strcmp(field->key, "priority") != 0 &&
        strcmp(field->key, "preemptible") != 0)
        return error_invalid(error, "the pod's own spec says this; remove the annotation");
    return spec_set(request, field, text, error);
}

/* With `only`, all but that one are passed over. */
static bool read_annotations(struct request *request, struct slice annotations, const char *only,
                             struct error *error)
{
    JSON_EACH (annotation, annotations) {
        if (!slice_starts_with(annotation.key, PREFIX) ||
            slice_is(annotation.key, KUBE_GANG_SIZE) || (only && !slice_is(annotation.key, only)))
            continue;
        char *name = slice_copy(slice_skip(annotation.key, strlen(PREFIX)));
        char *text = json_peek_text(annotation.value, "");
        bool ok = set_field(request, name, slice_of(text), error) ||
                  error_prefix(error, "the annotation %s", TEXT_SHOWN(annotation.key));
        free(text);
        free(name);
        if (!ok)
            return false;
    }
    return true;
}

void kube_draft_watched(const struct kube_world *world, const struct kube_part *parts, size_t count,
                        struct request *request)
{
    struct error ignored;
    set_standing(parts->pod, request);
    read_annotations(request, parts->pod->object.annotations, PREFIX "priority", &ignored);
    set_amounts(world, parts, count < KUBE_MOST_PARTS ? count : KUBE_MOST_PARTS, request);
}

static bool add_constraint(struct buffer *constraints, const struct kube_world *world,
                           struct slice label, const char *verb, struct error *error)
{
    resource_id id = slice_is(label, "kubernetes.io/hostname")
                         ? schema_builtin(world->schema, "hname")
                         : cluster_label_resource(world->settings, label);
    if (id == RESOURCE_NONE)
        return error_invalid(error,
                             "its gang has affinity with itself by %s; add that to the cluster's "
                             "`labels`",
                             TEXT_SHOWN(label));
    char *constraint = text_format("%s %s", schema_resource(world->schema, id)->name, verb);
    if (!strstr(buffer_text(constraints), constraint))
        buffer_printf(constraints, "%s%s", constraints->size ? "; " : "", constraint);
    free(constraint);
    return true;
}

static bool concerns_kin(const struct kube_world *world, struct slice term,
                         const struct kube_part *own, const struct kube_part *parts, size_t count)
{
    bool does = false;
    for (const struct kube_part *part = parts; part < parts + count; part++) {
        struct kube_guise guise = kube_guise_of(part->pod);
        does |= (part != own || own->count > 1) &&
                kube_term_matches(world, term, own->pod->object.namespace, &guise);
    }
    return does;
}

/* A fence sees only pods that have their places, so what members ask of each other is said apart.
 */
static bool constrain_kin(const struct kube_world *world, const struct kube_part *parts,
                          size_t count, struct request *request, struct error *error)
{
    const struct spec_field *field = spec_field_find(SLICE("placement.constraint"), error);
    struct buffer constraints = {0};
    if (spec_is_stated(request, field))
        spec_format(request, field, &constraints);
    bool ok = true;
    for (const struct kube_part *part = parts; part < parts + count; part++) {
        struct kube_guise guise = kube_guise_of(part->pod);
        if (guise.port_count && (part->count > 1 || count > 1))
            add_constraint(&constraints, world, SLICE("kubernetes.io/hostname"), "unique", error);
        for (int repels = 0; repels < 2; repels++) {
            JSON_EACH (term, repels ? guise.repulsion : guise.attraction) {
                if (ok && concerns_kin(world, term.value, part, parts, count))
                    ok = add_constraint(&constraints, world,
                                        json_peek_word(term.value, "topologyKey"),
                                        repels ? "unique" : "same", error);
            }
        }
    }
    ok = ok && (!constraints.size || spec_set(request, field, buffer_slice(&constraints), error));
    buffer_free(&constraints);
    return ok;
}

bool kube_draft_placed(const struct kube_world *world, const struct kube_part *parts, size_t count,
                       struct slice annotations, struct request *request, struct error *error)
{
    if (count > KUBE_MOST_PARTS)
        return error_invalid(error, "its gang has more than the limit of %d kinds of pod",
                             KUBE_MOST_PARTS);
    set_standing(parts->pod, request);
    if (!read_annotations(request, parts->pod->object.annotations, NULL, error) ||
        !read_annotations(request, annotations, NULL, error) ||
        !constrain_kin(world, parts, count, request, error))
        return false;
    set_amounts(world, parts, count, request);
    return true;
}

struct fence *kube_draft_fence(struct kube_world *world, const struct kube_part *parts,
                               size_t count)
{
    struct fence *fences[KUBE_MOST_PARTS];
    count = count < KUBE_MOST_PARTS ? count : KUBE_MOST_PARTS;
    for (size_t i = 0; i < count; i++)
        fences[i] = kube_fence_of(world, parts[i].pod);
    return kube_fence_join(fences, count);
}

uint64_t kube_wishes_digest(const struct kube_pod *pod)
{
    uint64_t digest = 0;
    JSON_EACH (annotation, pod->object.annotations) {
        if (slice_starts_with(annotation.key, PREFIX))
            digest += XXH64(annotation.value.data, annotation.value.size,
                            XXH3_64bits(annotation.key.data, annotation.key.size));
    }
    return digest;
}

bool kube_gang_of(const struct kube_pod *pod, struct slice *name, int64_t *size,
                  struct error *error)
{
    struct slice stated = kube_label(pod->object.annotations, KUBE_GANG_SIZE);
    *name = kube_label(pod->object.labels, KUBE_GANG_LABEL);
    *size = 1;
    if (!stated.data)
        return !name->size ||
               error_invalid(error,
                             "it has the label " KUBE_GANG_LABEL
                             "; say how many pods that has, in the annotation " KUBE_GANG_SIZE);
    if (!units_parse_integer(stated, 1, REQUEST_MAX_MEMBERS, size, error))
        return error_prefix(error, "the annotation " KUBE_GANG_SIZE);
    *name = name->size ? *name : pod->object.owner_uid;
    return name->size || error_invalid(error, "it has no controller, so name its gang with the "
                                              "label " KUBE_GANG_LABEL);
}
