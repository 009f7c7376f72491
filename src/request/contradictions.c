/* What no cluster could give: fields that rule each other out. Each check returns the tail of the
 * field to blame, with the error filled, or NULL. */
#include <ctype.h>

#include "request/indexes.h"
#include "request/spec_value.h"

/* For a fault of a flag that no field of a spec sets. */
static const char no_field[] = "";

#define fault(tail, ...) (error_fill(error, ERROR_INVALID, __VA_ARGS__), tail)

static const char *check_amounts(const struct request *request, struct error *error)
{
    if (request->cpu_milli == 0)
        return fault("cores", "cpus must be above 0; the least is 0.001");
    if (request->gpu_milli > 1000 && request->gpu_milli % 1000)
        return fault("accelerator.count", "gpus must be a whole number, or a fraction below 1");
    if (request->gpu_milli >= 0 && request->gpu_mem_bytes > 0)
        return fault("slice", "give gpus or gpu_mem, not both: gpu_mem is a slice of one shared "
                              "GPU. For whole GPUs of some size, keep the count and state "
                              "accelerator.memory, or a resReq such as 'gpu_mem_total >= 40G'");
    if (request->time_limit_ms == 0)
        return fault("max_runtime", "time must be above 0; leave it out for no limit");
    if (request->min_members > request->members)
        return fault("min_size", "min_members is above members; lower it, or raise members");
    if (request->idle_limit_ms == 0)
        return fault(no_field, "idle_limit must be above 0; leave it out for no limit");
    if (request->idle_limit_ms > 0 && !request_has_gpus(request))
        return fault(no_field, "idle_limit watches the job's GPUs; ask for some, or leave it out");
    return NULL;
}

static const char *kind_of_device(const struct spec_hardware *hardware)
{
    return hardware->gpu_type                 ? "accelerator.type"
           : hardware->gpu_mem_mib.comparison ? "accelerator.memory"
           : hardware->mig                    ? "accelerator.mig"
                                              : NULL;
}

static const char *kind_of_link(const struct spec_hardware *hardware)
{
    return hardware->link_type                   ? "interconnect.type"
           : hardware->link_domain_gpus          ? "interconnect.count"
           : hardware->link_shape                ? "interconnect.topology"
           : hardware->link_bandwidth.comparison ? "interconnect.bandwidth_per_link"
                                                 : NULL;
}

static bool has_a_word(const char *text)
{
    while (*text && !isalnum((unsigned char)*text) && (unsigned char)*text < 0x80)
        text++;
    return *text;
}

static const char *check_hardware(const struct request *request, struct error *error)
{
    const struct spec_hardware *hardware = &request->spec->hardware;
    bool is_whole = request->gpu_milli >= 1000;
    bool is_shared = request_has_gpus(request) && !is_whole;
    if (kind_of_device(hardware) && !request_has_gpus(request))
        return fault(kind_of_device(hardware),
                     "%s describes devices, but none is asked for; raise "
                     "the count, or remove it",
                     kind_of_device(hardware));
    if (hardware->gpu_type && !has_a_word(hardware->gpu_type))
        return fault("accelerator.type", "accelerator.type has no letter or digit, so any device "
                                         "would do; write a model, like h100, or remove it");
    if (kind_of_link(hardware) && !is_whole)
        return fault(kind_of_link(hardware), "an interconnect links whole devices; ask for some "
                                             "with accelerator.count or --gpus, or remove it");
    if (hardware->mig && is_shared)
        return fault("mig", "a MIG profile is a part of a device already; remove it, or else the "
                            "slice or fraction");
    if (hardware->mig && (request->gpu_milli > 1000 || kind_of_link(hardware)))
        return fault("mig", "a process can use only one MIG instance, which has no links; ask for "
                            "a larger profile, or for several members");
    if (hardware->gpu_burst_bytes && !is_shared)
        return fault("burst", "burst is for a shared device; state a slice, or remove it");
    if (hardware->gpu_burst_bytes && hardware->gpu_burst_bytes < request->gpu_mem_bytes)
        return fault("burst", "burst is below slice, but it is the most that may be used in all; "
                              "raise it, or lower slice");
    if (hardware->numa_domains && !hardware->numa_policy)
        return fault("domains", "numa.domains needs a numa.policy; add 'policy: strict_local'");
    return NULL;
}

/* The driver cannot checkpoint memory that processes share, as a gang's do; and what comes back
 * must fit in what is reserved. */
static const char *check_swap(const struct request *request, struct error *error)
{
    const struct spec_hardware *hardware = &request->spec->hardware;
    const char *other = request->members > 1        ? "several members"
                        : hardware->gpu_burst_bytes ? "accelerator.burst"
                        : hardware->mig             ? "accelerator.mig"
                                                    : NULL;
    if (hardware->may_swap && !request_has_gpus(request))
        return fault("swap", "swap moves a GPU's state; ask for one, or remove it");
    return hardware->may_swap && other
               ? fault("swap", "a job with %s cannot be swapped; remove one or the other", other)
               : NULL;
}

static const char *check_workload(const struct request *request, struct error *error)
{
    const struct spec_workload *workload = &request->spec->workload;
    if (workload->gang == GANG_APART && request->members > 1)
        return fault("gang_scheduled", "members always start together; write min_size for an "
                                       "elastic gang, or an array for jobs that start one by one");
    if (request->time_limit_ms > 0 && workload->estimated_ms > request->time_limit_ms)
        return fault("estimated_runtime",
                     "estimated_runtime is above max_runtime (--time), so the "
                     "job would be stopped first; lower it, or raise the limit");
    if (request->spec->policy.class == CLASS_BEST_EFFORT && !request->preemptible)
        return fault("class", "best_effort work is evicted first, so it must be preemptible; "
                              "choose the class batch, or let it be preempted");
    return NULL;
}

/* Whether hosts that are alike in `inner` are alike in `outer` too. The names of racks and blocks
 * may come round again in another zone, so nothing is assumed of them. */
static bool lies_within(const char *inner, const char *outer)
{
    return strcmp(inner, outer) == 0 || strcmp(inner, "hname") == 0;
}

static bool holds_in_any_case(const word_array *words, const char *word)
{
    ARRAY_EACH (held, words) {
        if (slice_is_any_case(slice_of(*held), word))
            return true;
    }
    return false;
}

static bool is_ruled_out(const struct spec *spec, const char *attribute, const char *value)
{
    ARRAY_EACH (constraint, &spec->policy.constraints) {
        enum constraint_operator kind = constraint->operator;
        if ((kind == CONSTRAINT_IN || kind == CONSTRAINT_NOT_IN) &&
            strcmp(constraint->attribute, attribute) == 0 &&
            holds_in_any_case(&constraint->values, value) != (kind == CONSTRAINT_IN))
            return true;
    }
    return false;
}

static bool are_ruled_out(const struct spec *spec, const char *attribute, const word_array *values)
{
    ARRAY_EACH (value, values) {
        if (!is_ruled_out(spec, attribute, *value))
            return false;
    }
    return values->count > 0;
}

static const char *check_same(const struct spec_policy *policy, const char *same,
                              struct error *error)
{
    if (policy->spread_across && lies_within(same, policy->spread_across))
        return fault("spread_across",
                     "spread_across puts each member in another %s, but a "
                     "constraint keeps them in the same %s; remove one",
                     policy->spread_across, same);
    ARRAY_EACH (other, &policy->constraints) {
        enum constraint_operator kind = other->operator;
        if (kind == CONSTRAINT_UNIQUE && lies_within(same, other->attribute))
            return fault("constraint",
                         "members cannot have the same %s and a unique %s; remove "
                         "one constraint",
                         same, other->attribute);
    }
    return NULL;
}

static const char *check_placement(const struct spec *spec, struct error *error)
{
    ARRAY_EACH (constraint, &spec->policy.constraints) {
        enum constraint_operator kind = constraint->operator;
        const char *tail = kind == CONSTRAINT_SAME
                               ? check_same(&spec->policy, constraint->attribute, error)
                               : NULL;
        if (tail)
            return tail;
        if (kind == CONSTRAINT_IN &&
            are_ruled_out(spec, constraint->attribute, &constraint->values))
            return fault("constraint", "the constraints on %s leave no value for it; remove one",
                         constraint->attribute);
    }
    if (are_ruled_out(spec, "region", &spec->security.regions) ||
        are_ruled_out(spec, "jurisdiction", &spec->security.jurisdictions))
        return fault("constraint", "a constraint rules out all that data_residency allows; change "
                                   "the constraint");
    return NULL;
}

/* An image or an environment becomes an argument of another program, which must not take it for a
 * flag. */
static const char *check_surroundings(const struct request *request, struct error *error)
{
    if (request->image && request->conda)
        return fault(no_field, "give image or conda, not both; put the environment in the image");
    const char *name = request->image ? request->image : request->conda;
    if (name && (!name[0] || name[0] == '-'))
        return fault(no_field, "%s must be a name or a path, and not start with '-'",
                     request->image ? "image" : "conda");
    if (request->has_input && request->requeue)
        return fault(no_field, "a job with stdin cannot start again, since its input would be "
                               "spent; make requeue false");
    if (!request->has_input && (request->terminal_rows > 0 || request->terminal_columns > 0))
        return fault(no_field, "a terminal needs stdin; make that true");
    return NULL;
}

bool request_check(struct request *request, const char **culprit, struct error *error)
{
    if (request->gpu_milli == REQUEST_UNSET && request->gpu_mem_bytes == REQUEST_UNSET &&
        kind_of_device(&request_spec(request)->hardware))
        request->gpu_milli = 1000;
    const char *tail = check_amounts(request, error);
    tail = tail ? tail : check_surroundings(request, error);
    if (request->spec) {
        tail = tail ? tail : check_hardware(request, error);
        tail = tail ? tail : check_swap(request, error);
        tail = tail ? tail : check_workload(request, error);
        tail = tail ? tail : check_placement(request->spec, error);
    }
    if (!tail && !indexes_check(request, error))
        tail = "array";
    *culprit = tail == no_field ? NULL : tail;
    return !tail;
}

bool request_check_is_job(const struct request *request, struct error *error)
{
    return request_spec(request)->workload.type != JOB_TYPE_SERVICE ||
           error_invalid(error,
                         "this is a service, which is for `tutti deploy`; to run its command once, "
                         "make the job's type batch and remove any 'service' section");
}

bool request_make_instance(struct request *request, struct error *error)
{
    int64_t type = request_spec(request)->workload.type;
    if (type && type != JOB_TYPE_SERVICE)
        return error_invalid(
            error, "this is not a service; make the job's type service, or use `tutti submit`");
    if (type)
        spec_edit(&request->spec)->workload.type = 0;
    return true;
}
