/* Compiles a demand: its amounts, and what the sections of its resReq mean for placement. */
#include "place/demand.h"

#include <inttypes.h>
#include <xxhash.h>

#include "base/units.h"
#include "place/mig.h"

enum {
    MOST_COURSES = 64
};

struct source {
    const struct request *request;
    const struct resreq *whole; /* or NULL */
    const struct schema *schema;
    struct error *error;
    bool is_growth;
};

/* One part of one course. Sections such as `same` may stand at each of the three depths. */
struct recipe {
    const struct resreq *resreqs[3]; /* from the whole to the term; any may be NULL */
    size_t option;                   /* of its `rusage` */
    int64_t members;
    bool is_one_of_several;
};

static const struct resreq_needs *sections_of(const struct resreq *resreq)
{
    static const struct resreq_needs none;
    return resreq ? resreq_needs(resreq) : &none;
}

static int64_t most(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* A term or an alternative may have amounts of its own. Anywhere else, two would lose one. */
static bool check_agreement(const struct demand *part, const struct source *source)
{
    const struct request *request = source->request;
    const struct resreq_needs *sections = sections_of(source->whole);
    const struct spec_hardware *hardware = &request_spec(request)->hardware;
    bool is_implied = request->gpu_milli == 1000 &&
                      (hardware->gpu_type || hardware->gpu_mem_mib.comparison || hardware->mig);
    bool gpus_differ =
        (request->gpu_milli >= 0 && !is_implied && part->gpu_milli != request->gpu_milli) ||
        part->gpu_mem_bytes < request->gpu_mem_bytes;
    const char *name = gpus_differ ? "gpus" : "cpus";
    return sections->form != RESREQ_SIMPLE || sections->rusage.count > 1 ||
           (!gpus_differ && (request->cpu_milli < 0 || part->cpu_milli == request->cpu_milli)) ||
           error_invalid(source->error,
                         "resreq: rusage[n%s] is not the %s that the request asks for; keep one",
                         name, name);
}

/* Memory, CPUs and GPUs that are held by each member for good are its own amounts. */
static bool read_usage(struct demand *part, const struct resreq_usage *usage,
                       const struct source *source)
{
    const char *name = schema_resource(source->schema, usage->resource)->name;
    bool is_plain = !usage->duration_ms &&
                    (usage->scope == RESREQ_PER_DEFAULT || usage->scope == RESREQ_PER_TASK);
    bool is_gpus = !strcmp(name, "ngpus"), is_cpus = !strcmp(name, "ncpus");
    int64_t milli = usage->amount < 1e12 ? llround(1000 * usage->amount) : -1;
    if ((is_gpus || is_cpus) &&
        (!is_plain || milli < is_cpus || (is_gpus && milli > 1000 && milli % 1000)))
        return error_invalid(source->error,
                             "resreq: write rusage[%s=N] as for --%s, with no duration or scope",
                             name, name + 1);
    if (is_gpus && part->mig)
        return error_invalid(
            source->error,
            "resreq: rusage[ngpus] and accelerator.mig both say what it is to have; keep one");
    if (is_gpus) {
        part->gpu_milli = milli;
        part->gpu_mem_bytes = 0;
    } else if (is_cpus) {
        part->cpu_milli = milli;
        part->binds = milli % 1000 == 0;
    } else if (is_plain && !strcmp(name, "mem") && usage->amount < 0x1p40) {
        part->mem_bytes = most(part->mem_bytes, llround(usage->amount * (double)UNITS_MIB));
    } else if (usage->amount > 0) {
        ARRAY_PUSH(&part->needs->reserves, *usage);
    }
    return part->needs->reserves.count < DEMAND_MOST_RESERVES ||
           error_invalid(source->error, "resreq: rusage passes the limit of %d reserved values",
                         DEMAND_MOST_RESERVES - 1);
}

static bool read_affinity(struct demand *part, const struct resreq_affinity *affinity,
                          struct error *error)
{
    static const enum level levels[] = {
        [RESREQ_LEVEL_NONE] = LEVEL_THREAD,    [RESREQ_LEVEL_NUMA] = LEVEL_NODE,
        [RESREQ_LEVEL_SOCKET] = LEVEL_PACKAGE, [RESREQ_LEVEL_CORE] = LEVEL_CORE,
        [RESREQ_LEVEL_THREAD] = LEVEL_THREAD,
    };
    struct seating *seating = &part->needs->seating;
    if (!affinity->unit)
        return true;
    if (seating->memory && (affinity->same || affinity->membind))
        return error_invalid(error, "resreq: affinity's same and membind say what memory.numa "
                                    "does; keep one");
    const enum level wholes[] = {levels[affinity->unit], levels[affinity->exclusive],
                                 levels[affinity->cpubind], levels[affinity->pack_level]};
    for (size_t i = 0; i < COUNT_OF(wholes); i++)
        seating->whole = wholes[i] > seating->whole ? wholes[i] : seating->whole;
    seating->is_exact = true;
    seating->counted = levels[affinity->unit];
    seating->count = (int64_t)fmin((double)affinity->count * affinity->repeats, 1e9);
    seating->is_balanced = affinity->distribution == RESREQ_DISTRIBUTE_BALANCE;
    part->cpu_milli = most(part->cpu_milli, 1000 * seating->count);
    if (affinity->same) {
        seating->confined = levels[affinity->same];
        seating->most_units = affinity->repeats;
    }
    if (affinity->membind)
        seating->memory =
            affinity->membind == RESREQ_MEMBIND_LOCALONLY ? NUMA_STRICT_LOCAL : NUMA_PREFERRED;
    return true;
}

/* A member whose CPUs are chosen keeps to few nodes if it can, unless it says otherwise. */
static void complete_seating(struct demand *part)
{
    struct seating *seating = &part->needs->seating;
    seating->roams = !part->binds && !seating->whole && !seating->count;
    part->cpu_milli += (1000 - part->cpu_milli % 1000) % 1000;
    part->binds = true;
    if (seating->confined || seating->memory == NUMA_INTERLEAVE || seating->whole > LEVEL_NODE)
        return;
    seating->confined = LEVEL_NODE;
    seating->most_units = FLOORPLAN_MOST_NODES;
    seating->is_wish = seating->is_local = true;
}

static void read_formation(struct needs *needs, const struct recipe *recipe)
{
    struct formation *formation = &needs->formation;
    formation->span = &sections_of(recipe->resreqs[2])->span;
    for (size_t depth = 0; depth < COUNT_OF(recipe->resreqs); depth++) {
        const struct resreq_needs *sections = sections_of(recipe->resreqs[depth]);
        formation->wide_count = formation->same.count;
        ARRAY_EACH (id, &sections->same)
            ARRAY_PUSH(&formation->same, needs_add_test(needs, "resreq's same", *id)->resource);
        if (sections->cu.stated) {
            formation->units = &sections->cu;
            formation->has_own_units = depth == 2 && (recipe->resreqs[0] || recipe->resreqs[1]);
            needs_add_test(needs, "resreq's cu", sections->cu.type);
        }
    }
    if (recipe->resreqs[2] && !recipe->resreqs[0] && !recipe->resreqs[1])
        formation->wide_count = formation->same.count;
    if (formation->span->kind == RESREQ_SPAN_STRIPE) {
        formation->is_scattered = true;
        formation->scatter = REACH_HOST;
    }
}

static bool members_constrain(const struct needs *needs)
{
    const struct formation *formation = &needs->formation;
    return formation->same.count || formation->unique.count ||
           formation->span->kind != RESREQ_SPAN_ANY || formation->units || formation->is_tight ||
           needs->spec->policy.cost_per_hour.comparison;
}

/* A domain of links that is said to be large enough for the whole gang is meant to hold it. */
static void keep_to_island(struct demand *parts, size_t count, int64_t members)
{
    const struct spec_hardware *hardware = parts->needs ? &parts->needs->spec->hardware : NULL;
    if (!hardware || hardware->link_type == LINK_PCIE || members < 2)
        return;
    int64_t milli = 0;
    for (const struct demand *part = parts; part < parts + count; part++)
        milli +=
            (count > 1 ? part->members : members) * most(part->gpu_milli, part->gpu_mem_bytes > 0);
    for (struct demand *part = parts; part < parts + count; part++) {
        if (milli && milli <= 1000 * hardware->link_domain_gpus) {
            part->needs->formation.island_milli = milli;
            part->is_intricate = true;
        }
    }
}

static void needs_destroy(struct needs *needs)
{
    if (!needs)
        return;
    ARRAY_EACH (test, &needs->tests)
        ARRAY_FREE(&test->values);
    ARRAY_FREE(&needs->tests);
    ARRAY_FREE(&needs->reserves);
    ARRAY_FREE(&needs->formation.same);
    ARRAY_FREE(&needs->formation.unique);
    free(needs);
}

static void read_amounts(struct demand *demand, const struct request *request, int64_t members)
{
    demand->members = members;
    demand->cpu_milli = request->cpu_milli == REQUEST_UNSET ? 1000 : request->cpu_milli;
    demand->mem_bytes = most(request->mem_bytes, 0);
    demand->gpu_milli = most(request->gpu_milli, 0);
    demand->gpu_mem_bytes = most(request->gpu_mem_bytes, 0);
    if ((demand->mig = request_spec(request)->hardware.mig)) {
        demand->gpu_milli = 0;
        demand->gpu_mem_bytes = mig_profile_bytes(demand->mig);
    }
    demand->binds = request->cpu_milli != REQUEST_UNSET && request->cpu_milli % 1000 == 0;
}

static uint64_t filter_of(const struct demand *part, const struct request *request)
{
    struct buffer key = {0};
    buffer_append_slice(&key, slice_of(request->resreq));
    if (part->needs && (part->needs->tests.count || part->needs->filters_gpus))
        spec_encode(part->needs->spec, &key);
    uint64_t filter = key.size ? XXH3_64bits(key.data, key.size) | 1 : 0;
    buffer_free(&key);
    return filter;
}

/* All that one that is swapped out keeps is memory, and all that it asks for again is amounts. */
static bool check_swap(const struct demand *part, struct error *error)
{
    const struct needs *needs = part->needs;
    const char *other = needs->seating.is_exact           ? "chosen cores or NUMA nodes"
                        : needs->reserves.count           ? "reserved values or storage"
                        : traits_restrict(&needs->traits) ? "isolation"
                        : part->members > 1               ? "several members"
                                                          : NULL;
    return !needs->spec->hardware.may_swap || !other ||
           error_invalid(
               error, "accelerator.swap: a job with %s cannot be swapped; remove one or the other",
               other);
}

static bool compile_part(struct demand *part, const struct recipe *recipe,
                         const struct source *source)
{
    const struct request *request = source->request;
    const struct resreq_needs *sections = sections_of(recipe->resreqs[2]);
    read_amounts(part, request, recipe->members);
    part->resreq = recipe->resreqs[2];
    if (!request->spec && !(source->whole && resreq_other_section(source->whole))) {
        part->filter = filter_of(part, request);
        return true;
    }
    struct needs *needs = part->needs = MEMORY_NEW(struct needs);
    needs->spec = request_spec(request);
    needs->traits = demand_traits(needs->spec, source->whole, source->schema);
    size_t option =
        recipe->option < sections->rusage.count ? recipe->option : sections->rusage.count - 1;
    for (size_t i = 0; sections->rusage.count && i < sections->rusage.items[option].usages.count;
         i++) {
        if (!read_usage(part, &sections->rusage.items[option].usages.items[i], source))
            return false;
    }
    if (!check_agreement(part, source) ||
        !needs_read_spec(needs, part, source->schema, source->error) ||
        !read_affinity(part, &sections->affinity, source->error) ||
        !check_swap(part, source->error))
        return false;
    read_formation(needs, recipe);
    if (needs->seating.is_exact)
        complete_seating(part);
    part->is_intricate = (part->members > 1 || source->is_growth) && members_constrain(needs);
    part->filter = filter_of(part, request);
    const struct resreq_units *units = needs->formation.units;
    if (units && units->exclusive &&
        (!needs->traits.keeps_domain ||
         needs->spec->security.isolation == ISOLATION_DEDICATED_RACK))
        return error_invalid(source->error, "resreq: write cu[excl] outside any braces, and not "
                                            "beside isolation.level dedicated_rack");
    if (units && units->balance && recipe->is_one_of_several && !needs->formation.has_own_units)
        return error_invalid(source->error, "resreq: each term is balanced by itself, so write "
                                            "cu[balance] inside its braces");
    return true;
}

/* With a simple resReq, the one term is that resReq. */
static bool add_course(struct demand *demand, const struct source *source,
                       const struct resreq_term *alternative, size_t option)
{
    const struct resreq *inner = alternative->resreq;
    const struct resreq_needs *sections = sections_of(inner);
    const struct resreq_term only = {alternative->resreq};
    const struct resreq_term *terms = sections->terms.count ? sections->terms.items : &only;
    int64_t left = demand->members;
    if (demand->courses.count == MOST_COURSES)
        return error_invalid(source->error, "resreq: it passes the limit of %d alternatives",
                             MOST_COURSES);
    ARRAY_PUSH(&demand->courses, (struct course){.delay_ms = alternative->delay_ms});
    struct course *course = &demand->courses.items[demand->courses.count - 1];
    for (size_t i = 0; i < (size_t)most((int64_t)sections->terms.count, 1) && left >= 0; i++) {
        struct recipe recipe = {{inner == source->whole ? NULL : source->whole,
                                 terms == &only ? NULL : inner, terms[i].resreq},
                                option,
                                terms[i].members ? terms[i].members : left,
                                sections->terms.count > 1};
        left -= recipe.members;
        if (!recipe.members)
            continue;
        ARRAY_PUSH(&course->parts, (struct demand){0});
        if (!compile_part(&course->parts.items[course->parts.count - 1], &recipe, source))
            return false;
    }
    if (!left)
        keep_to_island(course->parts.items, course->parts.count, demand->members);
    return !left || error_invalid(source->error,
                                  "resreq: its terms do not add up to the %" PRId64
                                  " members of the request; change one or the other",
                                  demand->members);
}

/* Each choice of `rusage` is a course of its own. The terms of a compound step through theirs
 * together. */
static bool add_courses(struct demand *demand, const struct source *source,
                        const struct resreq_term *alternative)
{
    const struct resreq_needs *sections = sections_of(alternative->resreq);
    int64_t options = most((int64_t)sections->rusage.count, 1);
    ARRAY_EACH (term, &sections->terms)
        options = most(options, (int64_t)sections_of(term->resreq)->rusage.count);
    for (int64_t option = 0; option < options; option++) {
        if (!add_course(demand, source, alternative, (size_t)option))
            return false;
    }
    return true;
}

/* The members that a compound names, if the request leaves that to it. */
static int64_t count_members(const struct resreq_needs *sections)
{
    if (sections->form == RESREQ_ALTERNATIVE)
        return count_members(sections_of(sections->terms.items[0].resreq));
    int64_t members = 0;
    ARRAY_EACH (term, &sections->terms)
        members += most(term->members, 1);
    return most(members, 1);
}

static bool compile_courses(struct demand *demand, const struct source *source)
{
    const struct resreq_needs *sections = sections_of(source->whole);
    read_amounts(demand, source->request, demand->members);
    if (source->request->members == 1)
        demand->members = count_members(sections);
    if (demand->members > REQUEST_MAX_MEMBERS)
        return error_invalid(source->error, "resreq: it passes the limit of %d members",
                             REQUEST_MAX_MEMBERS);
    demand->is_intricate = true;
    demand->resreq = source->whole;
    if (sections->form != RESREQ_ALTERNATIVE)
        return add_courses(demand, source, &(struct resreq_term){(struct resreq *)source->whole});
    ARRAY_EACH (term, &sections->terms) {
        if (!add_courses(demand, source, term))
            return false;
    }
    return true;
}

/* One member holds such a reserve for the others, so it must not be shed. */
static bool shares_usage(const struct resreq_needs *sections)
{
    bool any = false;
    ARRAY_EACH (option, &sections->rusage) {
        ARRAY_EACH (usage, &option->usages)
            any |= usage_is_shared(usage);
    }
    return any;
}

bool demand_compile(struct demand *demand, const struct request *request,
                    const struct resreq *resreq, bool is_growth, const struct schema *schema,
                    struct error *error)
{
    const struct resreq_needs *sections = sections_of(resreq);
    struct source source = {request, resreq, schema, error, is_growth};
    bool is_simple = sections->form == RESREQ_SIMPLE && sections->rusage.count <= 1;
    enum resreq_span_kind span = sections->span.kind;
    demand->members = is_growth ? 1 : request_least_members(request);
    int64_t largest = request->members == 1 ? count_members(sections) : request->members;
    if (request->min_members != REQUEST_UNSET && request->min_members < largest &&
        (!is_simple || span != RESREQ_SPAN_ANY || sections->cu.balance || shares_usage(sections) ||
         request_spec(request)->policy.cost_per_hour.comparison))
        return error_invalid(error,
                             "an elastic gang grows a member at a time, so it can have no "
                             "budget, and its resreq no span, balance, /host, /job, terms or '||'; "
                             "remove that, or min_members");
    const struct spec_hardware *hardware = &request_spec(request)->hardware;
    if (hardware->mig && !mig_profile_bytes(hardware->mig))
        return error_invalid(error, "accelerator.mig: '%.40s' is no profile; write it like 1g.10gb",
                             hardware->mig);
    if (!is_simple && (hardware->mig || hardware->may_swap))
        return error_invalid(
            error,
            "with accelerator.%s, a resreq can have no terms or '||'; remove one or the other",
            hardware->mig ? "mig" : "swap");
    if (!is_simple)
        return compile_courses(demand, &source);
    if (!compile_part(demand, &(struct recipe){{[2] = resreq}, 0, demand->members}, &source))
        return false;
    keep_to_island(demand, 1, is_growth ? request->members : demand->members);
    return true;
}

static void set_launching(struct demand *part, struct launching launching)
{
    part->launching = launching;
    if (launching.fence)
        part->filter = (part->filter * 3 + launching.fence->print) | 1;
}

void demand_set_launching(struct demand *demand, struct launching launching)
{
    set_launching(demand, launching);
    ARRAY_EACH (course, &demand->courses) {
        for (size_t i = 0; i < course->parts.count; i++) {
            struct launching own = launching;
            if (own.fence && i < own.fence->parts.count)
                own.fence = own.fence->parts.items[i];
            set_launching(&course->parts.items[i], own);
        }
    }
}

void demand_free(struct demand *demand)
{
    ARRAY_EACH (course, &demand->courses) {
        ARRAY_EACH (part, &course->parts)
            needs_destroy(part->needs);
        ARRAY_FREE(&course->parts);
    }
    ARRAY_FREE(&demand->courses);
    needs_destroy(demand->needs);
    *demand = (struct demand){0};
}

int64_t demand_cpu_milli_on(const struct demand *demand, const struct floorplan *plan)
{
    const struct seating *seating = demand->needs ? &demand->needs->seating : NULL;
    if (!seating || !seating->whole || !plan || !plan->is_detailed || !plan->count)
        return demand->cpu_milli;
    int64_t whole = plan->size_of[seating->whole][0];
    int64_t threads =
        most(demand->cpu_milli / 1000, seating->count * plan->size_of[seating->counted][0]);
    return (threads + whole - 1) / whole * whole * 1000;
}

struct assets demand_total(const struct demand *demand, int64_t gpu_size_bytes)
{
    struct assets least = {0};
    if (!demand->courses.count) {
        struct assets each = demand_charge(demand, gpu_size_bytes);
        ASSET_EACH (asset)
            least.of[asset] = each.of[asset] < ASSETS_MOST / demand->members
                                  ? each.of[asset] * demand->members
                                  : ASSETS_MOST;
    }
    ARRAY_EACH (course, &demand->courses) {
        struct assets sum = {0};
        ARRAY_EACH (part, &course->parts) {
            struct assets total = demand_total(part, gpu_size_bytes);
            ASSET_EACH (asset)
                sum.of[asset] = sum.of[asset] + total.of[asset] < ASSETS_MOST
                                    ? sum.of[asset] + total.of[asset]
                                    : ASSETS_MOST;
        }
        ASSET_EACH (asset) {
            if (course == demand->courses.items || sum.of[asset] < least.of[asset])
                least.of[asset] = sum.of[asset];
        }
    }
    return least;
}
