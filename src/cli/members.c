#include "cli/members.h"

#include "base/units.h"
#include "cli/engines.h"
#include "cli/job_view.h"
#include "wire/msgpack.h"

static const struct own_flag exec_flags[] = {{"rank", "N", "which member of a gang (0)"}, {NULL}};

static const struct own_flag doctor_flags[] = {
    {"config", "FILE", "judge by this configuration's `execution` section", 'c'}, {NULL}};

const struct command member_commands[] = {
    {"exec", "ID [-- COMMAND...]", "Run a command, or a shell, inside a running job",
     "tutti exec last --rank 1 -- nvidia-smi", command_exec, FLAGS_STATE, 1, SIZE_MAX,
     .exits_as_job = true, .own_flags = exec_flags},
    {"jupyter", "[-- JUPYTER_FLAGS...]", "Start JupyterLab as a job, and print its address",
     "tutti jupyter --gpus 1 --conda vision --idle-for 30m", command_jupyter,
     FLAGS_STATE | FLAGS_JSON | FLAGS_JOB, 0, SIZE_MAX, .own_flags = jupyter_flags},
    {"spark", "[-- COMMAND...]", "Run a Spark master here, with workers that are jobs",
     "tutti spark --cpus 8 --mem 32GiB --max 20 -- spark-submit etl.py", command_spark,
     FLAGS_STATE | FLAGS_JOB, 0, SIZE_MAX, .own_flags = spark_flags},
    {"doctor", "", "Say what this host can enforce and run, and how to mend what it cannot",
     "tutti doctor -c tutti.yaml", command_doctor, FLAGS_STATE | FLAGS_JSON,
     .own_flags = doctor_flags},
    {NULL},
};

bool members_read_number(const char *flag, const char *text, int64_t least, int64_t *number,
                         struct error *error)
{
    return !text || units_parse_integer(slice_of(text), least, INT32_MAX, number, error) ||
           error_prefix(error, "--%s", flag);
}

bool members_check_is_one(struct slice job, struct error *error)
{
    struct slice id = msgpack_get_bytes(job, "id");
    return !job_view_is_array(job) ||
           error_invalid(error, "%.*s is an array; name one of its jobs, as %.*s.INDEX",
                         SLICE_ARGS(id), SLICE_ARGS(id));
}
