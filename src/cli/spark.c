/* spark. This reads the flags, and then becomes sdk/python/tutti/_spark.py. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/deploy.h"
#include "cli/engines.h"
#include "cli/requests.h"
#include "os/file.h"

enum {
    DEFAULT_MOST = 8,
    DEFAULT_IDLE_MS = 60000,
};

const struct own_flag spark_flags[] = {
    {"min", "N", "the workers that it keeps while there is no work (0)"},
    {"max", "N", "the most workers (8, or --min if that is more)"},
    {"idle-for", "DURATION", "after which workers stop on a host that has no executor (1m)"},
    {"spark-home", "DIR", "which Spark ($SPARK_HOME, or that of spark-submit or pyspark)"},
    {"host", "ADDRESS", "at which workers reach this host (loopback, if it is the only one)"},
    {NULL},
};

/* The current folder is left off the path, where a user's file could hide a module. */
static const char start[] =
    "import importlib.util, sys\n"
    "sys.path[:] = filter(None, sys.path)\n"
    "if not importlib.util.find_spec('tutti'):\n"
    "    sys.exit(f'tutti: spark needs the Python SDK, which {sys.executable} lacks; run `pip "
    "install ./sdk/python` in the source of tutti')\n"
    "from tutti._spark import main\n"
    "main()";

static bool put_scaling(struct msgpack_open order, const struct invocation *invocation,
                        struct error *error)
{
    int64_t least, most, idle_ms = DEFAULT_IDLE_MS;
    const char *idle = invocation_value(invocation, "idle-for");
    if (!deploy_read_count(invocation, "min", &least, error) ||
        !deploy_read_count(invocation, "max", &most, error))
        return false;
    if (idle && !units_parse_duration(slice_of(idle), &idle_ms, error))
        return error_prefix(error, "--idle-for");
    least = least < 0 ? 0 : least;
    if (most < 0)
        most = least > DEFAULT_MOST ? least : DEFAULT_MOST;
    if (most == 0 || most < least)
        return error_invalid(error, "--max is 0, or below --min; raise it");
    msgpack_put_int(msgpack_field(order, "min"), least);
    msgpack_put_int(msgpack_field(order, "max"), most);
    msgpack_put_int(msgpack_field(order, "idle_for_ms"), idle_ms);
    return true;
}

/* The request is a worker's, and its command is run here, beside the master. */
static bool put_request(struct msgpack_open order, const struct request_file *file,
                        struct error *error)
{
    if (file->documents.count > 1)
        return error_invalid(error, "%s holds several requests; give one, for a worker",
                             file->path);
    struct request *request = &file->documents.items->request;
    struct msgpack_open command = msgpack_begin_array(msgpack_field(order, "command"));
    ARRAY_EACH (word, &request->command)
        msgpack_put_text(msgpack_item(command), *word);
    if (!request->command.count)
        ARRAY_PUSH(&request->command, text_copy("spark"));
    if (!request->name)
        request->name = text_copy("spark-worker");
    return requests_put(order, request, error) &&
           requests_put_environment(order, file->documents.items, NULL, error);
}

static void become_launcher(struct slice order, struct error *error)
{
    int fd = memfd_create("order", 0);
    if (fd < 0 || !file_write_all(fd, order) || lseek(fd, 0, SEEK_SET) != 0) {
        error_system(error, "cannot pass on the request");
    } else {
        char number[16];
        snprintf(number, sizeof(number), "%d", fd);
        execlp("python3", "python3", "-c", start, number, (char *)NULL);
        error_system(error, "spark needs python3 on the PATH, with tutti's SDK");
    }
    if (fd >= 0)
        close(fd);
}

int command_spark(struct invocation *invocation, struct error *error)
{
    struct request_file file;
    struct buffer encoded = {0};
    struct msgpack_open order = msgpack_begin_map(&encoded);
    msgpack_put_text(msgpack_field(order, "state"), invocation->state);
    msgpack_put_text(msgpack_field(order, "host"), invocation_value(invocation, "host"));
    msgpack_put_text(msgpack_field(order, "spark_home"),
                     invocation_value(invocation, "spark-home"));
    if (requests_gather(invocation, &file, error) && put_scaling(order, invocation, error) &&
        put_request(order, &file, error))
        become_launcher(buffer_slice(&encoded), error);
    request_file_free(&file);
    buffer_free(&encoded);
    return COMMAND_FAILED;
}
