#include "sense/machine_file.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "ontology/listing.h"
#include "os/file.h"
#include "sense/machine_devices.h"
#include "sense/machine_xml.h"
#include "sense/probe.h"
#include "sense/topology.h"

enum {
    MOST_CPU_SECONDS = 5,
    MOST_MORE_MEMORY = 512 << 20,
    MOST_OUTPUT_BYTES = 16 << 20,
};

#define REWRITE "write it again with `lstopo FILE.xml`"

static struct slice find_info(hwloc_topology_t machine, const char *name)
{
    hwloc_obj_t package = hwloc_get_obj_by_type(machine, HWLOC_OBJ_PACKAGE, 0);
    const char *text = package ? hwloc_obj_get_info_by_name(package, name) : NULL;
    return slice_trim(
        slice_of(text ? text : hwloc_obj_get_info_by_name(hwloc_get_root_obj(machine), name)));
}

static void describe_host(hwloc_topology_t machine, struct sample *sample)
{
    probe_name_architecture(find_info(machine, "Architecture"), sample);
    probe_name_processor(find_info(machine, "CPUVendor"), find_info(machine, "CPUModel"), sample);
    hwloc_bitmap_t counted = hwloc_bitmap_alloc();
    double bytes = 0;
    for (hwloc_obj_t pu = NULL; (pu = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_PU, pu));) {
        hwloc_obj_t node = topology_node_of(machine, pu);
        if (!hwloc_bitmap_isset(counted, node->logical_index))
            bytes += (double)node->attr->numanode.local_memory;
        hwloc_bitmap_set(counted, node->logical_index);
    }
    hwloc_bitmap_free(counted);
    double mib = bytes > 0 ? floor(bytes / 0x1p20) : NAN;
    sample_number(sample, "maxmem", mib);
    sample_number(sample, "mem", mib);
}

/* The host's items come first, and then each GPU's. */
static void encode(const struct topology *topology, struct buffer *record)
{
    struct msgpack_open map = msgpack_begin_map(record);
    layout_encode_cpus(map, topology->cpus.items, topology->cpus.count);
    struct msgpack_open values = msgpack_begin_map(msgpack_field(map, "host"));
    struct msgpack_open gpus = {0};
    const char *part = NULL;
    ARRAY_EACH (item, &topology->sample.items) {
        if (item->part != part) {
            gpus = part ? gpus : msgpack_begin_array(msgpack_field(map, "gpus"));
            values = msgpack_begin_map(msgpack_item(gpus));
            part = item->part;
        }
        listing_put_value(msgpack_field(values, item->name), item->value);
    }
}

/* The process ends after this, so nothing is freed. */
static bool load_and_write(struct buffer *xml, int out)
{
    hwloc_topology_t machine;
    const char *text = buffer_text(xml);
    if (hwloc_topology_init(&machine) != 0 ||
        hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED) != 0 ||
        hwloc_topology_set_io_types_filter(machine, HWLOC_TYPE_FILTER_KEEP_ALL) != 0 ||
        hwloc_topology_set_xmlbuffer(machine, text, (int)xml->size + 1) != 0 ||
        hwloc_topology_load(machine) != 0)
        return false;
    struct topology topology = {0};
    topology_describe(&topology, machine, hwloc_bitmap_alloc_full());
    describe_host(machine, &topology.sample);
    machine_devices_describe(machine, &topology.sample);
    struct buffer record = {0};
    encode(&topology, &record);
    return file_write_all(out, buffer_slice(&record));
}

/* One that is already lower stays. */
static void lower_limit(int resource, rlim_t most)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) == 0 && limit.rlim_cur > most)
        setrlimit(resource, &(struct rlimit){most, most});
}

static _Noreturn void run_child(struct buffer *xml, int out, int complaints)
{
    double pages = sysfs_number(&(struct sysfs){""}, "/proc/self/statm");
    if (pages > 0)
        lower_limit(RLIMIT_AS, (rlim_t)pages * (rlim_t)getpagesize() + MOST_MORE_MEMORY);
    lower_limit(RLIMIT_CPU, MOST_CPU_SECONDS);
    lower_limit(RLIMIT_FSIZE, MOST_OUTPUT_BYTES);
    lower_limit(RLIMIT_CORE, 0);
    for (int number = 1; number < SIGRTMIN; number++)
        signal(number, SIG_DFL);
    dup2(complaints, STDERR_FILENO);
    /* Without plugins hwloc uses its own parser, which knows no entities and opens no files. */
    clearenv();
    setenv("HWLOC_PLUGINS_PATH", "/dev/null", 1);
    setenv("HWLOC_LIBXML", "0", 1);
    setenv("HWLOC_XML_VERBOSE", "1", 1);
    _exit(load_and_write(xml, out) ? EXIT_SUCCESS : EXIT_FAILURE);
}

static bool read_back(int fd, struct buffer *out, struct error *error)
{
    lseek(fd, 0, SEEK_SET);
    return file_read_all(fd, "hwloc's answer", MOST_OUTPUT_BYTES, out, error);
}

/* hwloc's first line that is not one of its remarks on what it passes over. */
static struct slice find_reason(struct slice complaints)
{
    while (complaints.size) {
        struct slice line = slice_cut(&complaints, '\n');
        if (slice_starts_with(line, "xmlbuffer: "))
            line = slice_skip(line, strlen("xmlbuffer: "));
        while (line.size && (line.data[0] == '*' || line.data[0] == ' '))
            line = slice_skip(line, 1);
        if (line.size && !slice_starts_with(line, "ignoring") && !slice_starts_with(line, "Failed"))
            return line;
    }
    return SLICE("it gives no reason");
}

static bool explain_failure(int status, int complaints, struct error *error)
{
    if (WIFSIGNALED(status))
        return error_invalid(error,
                             "it is damaged: hwloc crashed on it, or passed its limit of %d s and "
                             "512 MiB; " REWRITE,
                             MOST_CPU_SECONDS);
    struct buffer text = {0};
    if (read_back(complaints, &text, error))
        error_invalid(error, "hwloc refuses it (%s); " REWRITE,
                      TEXT_SHOWN(find_reason(buffer_slice(&text))));
    buffer_free(&text);
    return false;
}

static bool ask_child(struct buffer *xml, int out, int complaints, struct buffer *record,
                      struct error *error)
{
    /* If SIGCHLD came to this process ignored, the child's status would be lost. */
    struct sigaction before;
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &before);
    pid_t child = fork();
    if (child == 0)
        run_child(xml, out, complaints);
    int status = 0;
    while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    bool ok = child > 0 || error_system(error, "cannot start a process for hwloc");
    sigaction(SIGCHLD, &before, NULL);
    return ok && (status == 0 ? read_back(out, record, error)
                              : explain_failure(status, complaints, error));
}

bool machine_file_describe(struct slice xml, struct buffer *record, struct error *error)
{
    struct buffer plain = {0};
    int out = memfd_create("record", MFD_CLOEXEC);
    int complaints = memfd_create("complaints", MFD_CLOEXEC);
    bool ok =
        ((out >= 0 && complaints >= 0) || error_system(error, "cannot make a file for hwloc")) &&
        machine_xml_simplify(xml, &plain, error) &&
        ask_child(&plain, out, complaints, record, error);
    if (out >= 0)
        close(out);
    if (complaints >= 0)
        close(complaints);
    buffer_free(&plain);
    return ok;
}
