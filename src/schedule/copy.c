/* A copy of the scheduler, made through the records that the store would hold. */
#include <assert.h>

#include "base/text.h"
#include "schedule/steps.h"

static void copy_machine(struct scheduler *copy, const struct machine *original)
{
    struct machine *machine =
        fleet_add(&copy->fleet, slice_of(original->name), original->down_since_ms);
    machine->up = original->up;
    machine->is_lost = original->is_lost;
    machine->capacity = original->capacity;
    machine->boot_id = text_copy(original->boot_id);
    copy->fleet.mem_bytes += machine->capacity.of[ASSET_MEM];
    ARRAY_EACH (cpu, &original->cpus)
        ARRAY_PUSH(&machine->cpus, *cpu);
    ARRAY_EACH (gpu, &original->gpus) {
        ARRAY_PUSH(&machine->gpus, *gpu);
        memset(machine->gpus.items[machine->gpus.count - 1].used, 0, sizeof(gpu->used));
    }
    fleet_touch(&copy->fleet, machine);
}

static void copy_job(struct scheduler *copy, const struct job *original, struct buffer *record)
{
    struct error error;
    struct job *job = job_create();
    job->id = original->id;
    record->size = 0;
    job_encode_submission(original, record);
    bool ok = job_decode_submission(job, buffer_slice(record), &error);
    record->size = 0;
    job_encode_outcome(original, record);
    ok = ok && job_decode_outcome(job, buffer_slice(record), &copy->fleet, copy->now_ms, &error) &&
         scheduler_restore(copy, job, copy->now_ms);
    assert(ok);
}

void scheduler_copy(struct scheduler *copy, const struct scheduler *original,
                    struct ontology *ontology)
{
    struct buffer record = {0};
    scheduler_init(copy, ontology, original->governance);
    copy->utc_offset_ms = original->utc_offset_ms;
    copy->now_ms = original->now_ms;
    ARRAY_EACH (machine, &original->fleet.machines) {
        if (*machine)
            copy_machine(copy, *machine);
    }
    scheduler_read_hosts(copy);
    scheduler_encode_history(original, &record);
    scheduler_restore_history(copy, buffer_slice(&record));
    ARRAY_EACH (job, &original->jobs) {
        if (!job_has_ended(*job))
            copy_job(copy, *job, &record);
    }
    copy->effects.count = 0;
    buffer_free(&record);
}
