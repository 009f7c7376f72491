/* Random requests. */
#include "draft.h"
#include "wire/msgpack_json.h"

void draft_put(struct draft *draft, const char *path, const char *format, ...)
{
    json_t *map = draft->json;
    for (const char *dot; (dot = strchr(path, '.')); path = dot + 1) {
        size_t size = (size_t)(dot - path);
        if (!json_object_getn(map, path, size))
            json_object_setn_new(map, path, size, json_object());
        map = json_object_getn(map, path, size);
    }
    va_list arguments;
    va_start(arguments, format);
    json_object_set_new(map, path, json_vsprintf(format, arguments));
    va_end(arguments);
}

static void invent_size(struct world *world, struct wants *wants, struct part *part)
{
    if (world->has_gpus && chance(world, 75)) {
        if (chance(world, 8))
            part->gpu_mem_bytes = ONE_OF(world, 10, 30) * GIB;
        else if (chance(world, 10))
            part->gpu_milli = ONE_OF(world, 250, 500);
        else
            part->gpu_milli = INT64_C(1000) * ONE_OF(world, 1, 1, 1, 1, 2, 2, 4, 8);
    }
    if (chance(world, 60))
        part->cpu_milli = INT64_C(500) * ONE_OF(world, 1, 2, 2, 4, 4, 6, 8, 16);
    if (chance(world, 35))
        part->mem_bytes = ONE_OF(world, 1, 4, 8, 12) * GIB;
    part->members = chance(world, 18) ? 2 + pick(world, MOST_MEMBERS - 1) : 1;
    if (part->members > 1 && chance(world, 50))
        wants->least = (1 + pick(world, part->members)) % part->members;
}

static void write_size(struct draft *draft)
{
    const struct part *part = draft->part;
    if (part->gpu_mem_bytes)
        draft_put(draft, "gpu_mem", "%" PRId64 "GiB", part->gpu_mem_bytes / GIB);
    if (part->gpu_milli)
        draft_put(draft, "gpus", "%g", (double)part->gpu_milli / 1000);
    if (part->cpu_milli)
        draft_put(draft, "cpus", "%g", (double)part->cpu_milli / 1000);
    if (part->mem_bytes)
        draft_put(draft, "mem", "%" PRId64 "GiB", part->mem_bytes / GIB);
    if (draft->wants->least)
        draft_put(draft, "min_members", "%d", draft->wants->least);
}

static void invent_select(struct world *world, struct part *part, int percent, struct buffer *out)
{
    if (!chance(world, percent))
        return;
    part->shunned = chance(world, 50) ? ~1U : 1;
    buffer_printf(out, " select[hname %s 'h0']", part->shunned == 1 ? "!=" : "==");
}

/* It has the request's amounts, or some of its own, but none of the first part's sections. */
static void invent_part(struct draft *draft, struct part *part, int members, struct buffer *out)
{
    struct world *world = draft->world;
    const struct part *first = draft->part;
    *part = (struct part){members, first->cpu_milli, first->mem_bytes, first->gpu_milli,
                          first->gpu_mem_bytes};
    invent_select(world, part, 30, out);
    part->cpu_milli = INT64_C(1000) * ONE_OF(world, 1, 2, 4);
    buffer_printf(out, " rusage[ncpus=%" PRId64, part->cpu_milli / 1000);
    if (first->gpu_milli >= 1000 && chance(world, 50)) {
        part->gpu_milli = INT64_C(1000) * ONE_OF(world, 2, 4);
        buffer_printf(out, ",ngpus=%" PRId64, part->gpu_milli / 1000);
    }
    if (chance(world, 30)) {
        part->mem_bytes = part->mem_bytes > 6 * GIB ? part->mem_bytes : 6 * GIB;
        buffer_append_text(out, ",mem=6G");
    }
    buffer_append_text(out, "]");
    if (members > 1 && chance(world, 30)) {
        part->ptile = 1;
        buffer_append_text(out, " span[ptile=1]");
    }
}

static void write_resreq(struct draft *draft)
{
    struct world *world = draft->world;
    struct wants *wants = draft->wants;
    struct buffer text = {0};
    int members = draft->part->members;
    bool has_forms = world->is_rich && !wants->least && chance(world, 10);
    invent_select(world, draft->part, has_forms && !draft->sections.size ? 100 : 8, &text);
    buffer_append_text(&text, buffer_text(&draft->sections));
    if (has_forms) {
        struct buffer other = {0};
        char *first = buffer_take(&text);
        if (members < MOST_MEMBERS - 1 && chance(world, 55) && !wants->is_balanced) {
            int more = 1 + pick(world, 2);
            invent_part(draft, &wants->ways[0].parts[wants->ways[0].part_count++], more, &other);
            buffer_printf(&text, "%d*{%s} + %d*{%s}", members, first, more, buffer_text(&other));
            members = 1; /* the parts say how many */
        } else {
            struct way *way = &wants->ways[wants->way_count++];
            invent_part(draft, &way->parts[way->part_count++], members, &other);
            way->delay_ms = chance(world, 40) ? 60000 : 0;
            buffer_printf(&text, "{%s} || {%s}%s", first, buffer_text(&other),
                          way->delay_ms ? "@1" : "");
        }
        wants->is_plain = false;
        free(first);
        buffer_free(&other);
    }
    if (text.size || draft->shared.size)
        draft_put(draft, "resreq", "%s%s", buffer_text(&text), buffer_text(&draft->shared));
    if (members > 1)
        draft_put(draft, "members", "%d", members);
    buffer_free(&text);
}

static void invent_terms(struct draft *draft)
{
    struct world *world = draft->world;
    draft_put(draft, "consumer", "%s",
              chance(world, 10) ? "/default" : world->paths[pick(world, (int)world->path_count)]);
    if (chance(world, 15))
        draft_put(draft, "priority", "%d", pick(world, 3) - 1);
    if (chance(world, 12) && !draft->wants->is_best_effort)
        json_object_set_new(draft->json, "preemptible", json_false());
    if (chance(world, 20))
        draft_put(draft, "time", "%ds", ONE_OF(world, 20, 100, 600));
    if (chance(world, 4))
        draft_put(draft, "wait_limit", "%ds", ONE_OF(world, 0, 10, 100));
    if (chance(world, 4))
        json_object_set_new(draft->json, "requeue", json_false());
    if (world->group_count && chance(world, 40))
        draft_put(draft, "group", "%s", chance(world, 50) ? "g1" : "default,g1");
    if (world->is_rich && !draft->wants->needs_partner && chance(world, 20)) {
        draft->wants->is_partner = true;
        draft_put(draft, "name", "db");
    }
    if (world->is_rich && world->scheduler.jobs.count && chance(world, 4))
        draft->wants->after = 1 + pick(world, (int)world->scheduler.jobs.count);
}

/* The way to starve a job: one that wants all of a busy host, and behind it small work that nobody
 * could be rid of. */
static bool invent_siege(struct draft *draft)
{
    struct world *world = draft->world;
    const struct job *last =
        scheduler_find(&world->scheduler, scheduler_last_id(&world->scheduler));
    int64_t all_milli = INT64_C(1000) * world->hosts[0].cpus;
    bool is_behind = last && last->state == JOB_WAITING && last->request.cpu_milli == all_milli;
    if (!last || world->group_count || !chance(world, is_behind ? 70 : 3))
        return false;
    *draft->part = (struct part){1, is_behind ? 1000 : all_milli, .shunned = ~1U};
    write_size(draft);
    draft_put(draft, "resreq", "select[hname == 'h0']");
    draft_put(draft, "consumer", "%s", job_consumer(last));
    json_object_set_new(draft->json, "preemptible", json_boolean(!is_behind));
    return true;
}

static void invent_request(struct draft *draft)
{
    struct world *world = draft->world;
    if (invent_siege(draft))
        return;
    invent_size(world, draft->wants, draft->part);
    if (world->is_rich && chance(world, 75))
        invent_needs(draft);
    write_size(draft);
    write_resreq(draft);
    invent_terms(draft);
}

struct job *invent_job(struct world *world, struct wants *wants)
{
    *wants = (struct wants){.is_plain = true, .way_count = 1, .ways[0].part_count = 1};
    struct draft draft = {world, wants, wants->ways[0].parts, json_pack("{s[s]}", "command", "x")};
    invent_request(&draft);

    char *text = json_dumps(draft.json, 0);
    struct buffer packed = {0};
    struct error error;
    struct job *job = job_create();
    world_say(world, "submit {%s", text + strlen("{\"command\": [\"x\"], "));
    if (!msgpack_from_json(&packed, slice_of(text), &error) ||
        !request_decode(&job->request, buffer_slice(&packed), &error))
        world_fail(world, "%s", error.message);
    if (wants->after) {
        world_say(world, "  after job %" PRId64, wants->after);
        ARRAY_PUSH(&job->after.targets, (struct after_target){wants->after});
    }
    free(text);
    json_decref(draft.json);
    buffer_free(&packed);
    buffer_free(&draft.sections);
    buffer_free(&draft.shared);
    return job;
}
