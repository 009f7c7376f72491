/* What cannot change without a reboot. It is read once: an EFI variable can stall every core. */
#include <ctype.h>
#include <sys/utsname.h>

#include "base/buffer.h"
#include "sense/probe.h"

#define SECURE_BOOT_VARIABLE                                                                       \
    "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"

static const struct {
    const char *resource;
    const char *kernel_name;
} isa_flags[] = {
    {"sse4_2", "sse4_2"},
    {"avx", "avx"},
    {"avx2", "avx2"},
    {"fma", "fma"},
    {"f16c", "f16c"},
    {"avx_vnni", "avx_vnni"},
    {"avx512", "avx512f"},
    {"avx512_vnni", "avx512_vnni"},
    {"avx512_bf16", "avx512_bf16"},
    {"avx512_fp16", "avx512_fp16"},
    {"amx", "amx_tile"},
    {"aes", "aes"},
    {"neon", "asimd"},
    {"dotprod", "asimddp"},
    {"i8mm", "i8mm"},
    {"bf16", "bf16"},
    {"sve", "sve"},
    {"sve2", "sve2"},
    {"sme", "sme"},
};

/* Arm kernels give numbers where x86 ones give names. A row without a part names the maker. */
static const struct {
    const char *implementer;
    const char *part;
    const char *name;
} arm_names[] = {
    {"0x41", NULL, "ARM"},
    {"0x41", "0xd0c", "Neoverse N1"},
    {"0x41", "0xd40", "Neoverse V1"},
    {"0x41", "0xd49", "Neoverse N2"},
    {"0x41", "0xd4f", "Neoverse V2"},
    {"0x46", NULL, "Fujitsu"},
    {"0x46", "0x001", "A64FX"},
    {"0x48", NULL, "HiSilicon"},
    {"0x4e", NULL, "NVIDIA"},
    {"0x51", NULL, "Qualcomm"},
    {"0x61", NULL, "Apple"},
    {"0xc0", NULL, "Ampere"},
};

/* A guest has the device; a host has the parameter turned on. The first that holds is reported. */
static const struct {
    const char *name;
    const char *device;
    const char *parameter;
} trusted_environments[] = {
    {"tdx", "/dev/tdx_guest", "/sys/module/kvm_intel/parameters/tdx"},
    {"sev", "/dev/sev-guest", "/sys/module/kvm_amd/parameters/sev"},
    {"sgx", "/dev/sgx_enclave", NULL},
};

void probe_name_architecture(struct slice architecture, struct sample *sample)
{
    char *type = slice_copy(architecture);
    for (char *letter = type; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    sample_text(sample, "arch", architecture);
    sample_text(sample, "type", slice_of(type));
    free(type);
}

static void describe_kernel(struct sample *sample)
{
    struct utsname names;
    if (uname(&names) != 0)
        return;
    probe_name_architecture(slice_of(names.machine), sample);
    sample_text(sample, "kernel_version", slice_of(names.release));
    sample_boolean(sample, "server", true);
}

/* "Intel(R) Xeon(R) Gold 6242 CPU @ 2.80GHz" becomes Intel_Xeon_Gold_6242. */
static void describe_model(struct slice name, struct sample *sample)
{
    struct buffer model = {0};
    name = slice_cut(&name, '@');
    for (struct slice word; (word = sysfs_next_word(&name)).size;) {
        word = slice_cut(&word, '(');
        if (word.size == 0 || slice_is(word, "CPU") || slice_is(word, "Processor") ||
            slice_ends_with(word, "-Core"))
            continue;
        if (model.size)
            buffer_append_text(&model, "_");
        for (size_t i = 0; i < word.size; i++)
            buffer_append(&model, isalnum((unsigned char)word.data[i]) ? &word.data[i] : "_", 1);
    }
    sample_text(sample, "model", buffer_slice(&model));
    buffer_free(&model);
}

void probe_name_processor(struct slice vendor, struct slice name, struct sample *sample)
{
    sample_text(sample, "cpu_vendor", vendor);
    sample_text(sample, "cpu_model", name);
    describe_model(name, sample);
}

static void describe_processor(struct slice cpuinfo, struct sample *sample)
{
    struct slice vendor = sysfs_field(cpuinfo, "vendor_id");
    struct slice name = sysfs_field(cpuinfo, "model name");
    struct slice implementer = sysfs_field(cpuinfo, "CPU implementer");
    struct slice part = sysfs_field(cpuinfo, "CPU part");
    for (size_t i = 0; i < COUNT_OF(arm_names); i++) {
        if (!slice_is(implementer, arm_names[i].implementer))
            continue;
        if (!arm_names[i].part)
            vendor = slice_of(arm_names[i].name);
        else if (slice_is(part, arm_names[i].part))
            name = slice_of(arm_names[i].name);
    }
    probe_name_processor(vendor, name, sample);
}

static bool has_word(struct slice words, const char *wanted)
{
    for (struct slice word; (word = sysfs_next_word(&words)).size;) {
        if (slice_is(word, wanted))
            return true;
    }
    return false;
}

static void describe_isa(struct slice cpuinfo, struct sample *sample)
{
    struct slice flags = sysfs_field(cpuinfo, "flags");
    if (flags.size == 0)
        flags = sysfs_field(cpuinfo, "Features");
    for (size_t i = 0; flags.size && i < COUNT_OF(isa_flags); i++)
        sample_boolean(sample, isa_flags[i].resource, has_word(flags, isa_flags[i].kernel_name));
}

/* What the firmware's HMAT table states, in MB/s, for the nodes that have processors. */
static double memory_bandwidth(struct sysfs *files)
{
    double total = 0;
    for (const char **node = sysfs_match(files, "/sys/devices/system/node/node[0-9]*"); *node;
         node++) {
        double bandwidth = sysfs_number(files, "%s/access0/initiators/read_bandwidth", *node);
        if (bandwidth > 0 && sysfs_text(files, "%s/cpulist", *node).size)
            total += bandwidth;
    }
    return total > 0 ? total : NAN;
}

/* "SMT vulnerable" alone does not count: work that asks for protection gets whole cores. */
static void describe_mitigations(struct sysfs *files, struct sample *sample)
{
    const char **flaws = sysfs_match(files, "/sys/devices/system/cpu/vulnerabilities/*");
    bool mitigated = true;
    for (const char **flaw = flaws; *flaw; flaw++) {
        const char *state = sysfs_bytes(files, *flaw).data;
        if (!state || strstr(state, "Vulnerable") || strstr(state, "Processor vulnerable"))
            mitigated = false;
    }
    if (*flaws)
        sample_boolean(sample, "cpu_mitigations", mitigated);
}

static void describe_trust(struct sysfs *files, struct sample *sample)
{
    struct slice variable = sysfs_bytes(files, SECURE_BOOT_VARIABLE); /* attributes, then value */
    sample_boolean(sample, "secure_boot", variable.size == 5 && variable.data[4] == 1);
    sample_boolean(sample, "tpm", *sysfs_match(files, "/sys/class/tpm/tpm[0-9]*") != NULL);
    for (size_t i = 0; i < COUNT_OF(trusted_environments); i++) {
        const char *parameter = trusted_environments[i].parameter;
        struct slice setting = parameter ? sysfs_text(files, "%s", parameter) : SLICE("");
        if (slice_is(setting, "Y") || slice_is(setting, "1") ||
            sysfs_exists(files, "%s", trusted_environments[i].device)) {
            sample_text(sample, "tee", slice_of(trusted_environments[i].name));
            break;
        }
    }
}

static int64_t look(void *state, struct sysfs *files, struct sample *sample)
{
    (void)state;
    struct slice cpuinfo = sysfs_text(files, "/proc/cpuinfo");
    describe_kernel(sample);
    describe_processor(cpuinfo, sample);
    describe_isa(cpuinfo, sample);
    double khz = sysfs_number(files, "/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq");
    sample_number(sample, "cpu_max_clock", khz / 1e3);
    sample_number(sample, "mem_bandwidth", memory_bandwidth(files) / 1e3);
    describe_mitigations(files, sample);
    describe_trust(files, sample);
    return PROBE_DONE;
}

const struct probe probe_platform = {"the processor and firmware", look};
