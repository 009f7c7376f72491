/* The few types and calls of NVIDIA's management library that tutti uses, loaded at run time.
 * Layouts and numbers are those of nvml.h in CUDA 13.2, and are fixed by the library's ABI. */
#pragma once

#include <stdbool.h>

enum nvml_status {
    NVML_OK = 0,
    NVML_NOT_SUPPORTED = 3,
    NVML_NO_PERMISSION = 4,
    NVML_INSUFFICIENT_SIZE = 7,
    NVML_DRIVER_NOT_LOADED = 9,
    NVML_TIMEOUT = 10,
    NVML_GPU_IS_LOST = 15,
    NVML_RESET_REQUIRED = 16,
};

enum {
    NVML_TEXT_SIZE = 96,
    NVML_UUID_SIZE = 16,
    NVML_LINK_LIMIT = 36,
    NVML_PEER_SWITCH = 2,
    NVML_PEER_UNKNOWN = 0xff,
    NVML_FABRIC_COMPLETED = 3,
    NVML_SENSOR_GPU = 0,
    NVML_SM_CLOCK = 1,
    NVML_MEMORY_CLOCK = 2,
    NVML_ECC_CORRECTED = 0,
    NVML_ECC_UNCORRECTED = 1,
    NVML_ECC_SINCE_LOAD = 0,
    NVML_EVENT_XID = 0x8,
    NVML_SLOWED_BY_HEAT_OR_FAULT = 0x8 | 0x20 | 0x40 | 0x80,
    NVML_FIELD_MEMORY_TEMPERATURE = 82,
    NVML_FIELD_RECOVERY_ACTION = 230,
    NVML_RECOVER_IMEX_DOMAIN = 5,
    NVML_MIG_PROFILE_KINDS = 0x11,
    NVML_COMPUTE_PROFILE_KINDS = 8,
};

struct nvml_device;
struct nvml_events;
struct nvml_partition; /* a "GPU instance"... */
struct nvml_compute;   /* ...and a "compute instance" within it */

struct nvml_memory {
    unsigned long long total, free, used;
};

struct nvml_memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};
#define NVML_MEMORY_V2 ((unsigned)sizeof(struct nvml_memory_v2) | 2U << 24)

struct nvml_utilization {
    unsigned gpu, memory;
};

struct nvml_pci {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
};

struct nvml_fabric {
    unsigned char cluster[NVML_UUID_SIZE];
    enum nvml_status status;
    unsigned clique;
    unsigned char state;
};

struct nvml_fabric_v2 {
    unsigned version;
    unsigned char cluster[NVML_UUID_SIZE];
    enum nvml_status status;
    unsigned clique;
    unsigned char state;
    unsigned health;
};
#define NVML_FABRIC_V2 ((unsigned)sizeof(struct nvml_fabric_v2) | 2U << 24)

struct nvml_process {
    unsigned pid;
    unsigned long long used_bytes;
    unsigned gpu_instance, compute_instance;
};

struct nvml_mig_profile {
    unsigned version, id, has_peer_access, slices, most_instances, multiprocessors, engines[5];
    unsigned long long mem_mib;
    char name[NVML_TEXT_SIZE];
};
#define NVML_MIG_PROFILE_V2 ((unsigned)sizeof(struct nvml_mig_profile) | 2U << 24)

struct nvml_compute_profile {
    unsigned id, slices, most_instances, multiprocessors, engines[5];
};

struct nvml_event {
    struct nvml_device *device;
    unsigned long long type, data;
    unsigned gpu_instance, compute_instance;
};

struct nvml_field {
    unsigned id, scope;
    long long timestamp, latency_us;
    enum {
        NVML_DOUBLE,
        NVML_UINT,
        NVML_ULONG,
        NVML_ULLONG,
        NVML_LLONG,
        NVML_INT
    } type;
    enum nvml_status status;
    union {
        double as_double;
        unsigned as_uint;
        unsigned long as_ulong;
        unsigned long long as_ullong;
        long long as_llong;
        int as_int;
    } value;
};

typedef enum nvml_status nvml_list_call(struct nvml_device *, unsigned *, struct nvml_process *);

/* A call that the driver is too old to have is NULL; make calls with NVML_CALL. */
struct nvml {
    const char *(*error_string)(enum nvml_status);
    enum nvml_status (*init)(void);
    enum nvml_status (*shutdown)(void);
    enum nvml_status (*driver_version)(char *, unsigned);
    enum nvml_status (*cuda_version)(int *);
    enum nvml_status (*count)(unsigned *);
    enum nvml_status (*handle)(unsigned, struct nvml_device **);
    enum nvml_status (*handle_of)(const char *, struct nvml_device **);
    enum nvml_status (*name)(struct nvml_device *, char *, unsigned);
    enum nvml_status (*uuid)(struct nvml_device *, char *, unsigned);
    enum nvml_status (*pci)(struct nvml_device *, struct nvml_pci *);
    enum nvml_status (*compute_capability)(struct nvml_device *, int *, int *);
    enum nvml_status (*memory)(struct nvml_device *, struct nvml_memory *);
    enum nvml_status (*memory_v2)(struct nvml_device *, struct nvml_memory_v2 *);
    enum nvml_status (*utilization)(struct nvml_device *, struct nvml_utilization *);
    enum nvml_status (*encoder_use)(struct nvml_device *, unsigned *, unsigned *);
    enum nvml_status (*decoder_use)(struct nvml_device *, unsigned *, unsigned *);
    nvml_list_call *processes, *mps_processes;
    enum nvml_status (*mig_mode)(struct nvml_device *, unsigned *, unsigned *);
    enum nvml_status (*mig_handle)(struct nvml_device *, unsigned, struct nvml_device **);
    enum nvml_status (*mig_profile)(struct nvml_device *, unsigned, struct nvml_mig_profile *);
    enum nvml_status (*partitions)(struct nvml_device *, unsigned, struct nvml_partition **,
                                   unsigned *);
    enum nvml_status (*partition_create)(struct nvml_device *, unsigned, struct nvml_partition **);
    enum nvml_status (*partition_destroy)(struct nvml_partition *);
    enum nvml_status (*compute_profile)(struct nvml_partition *, unsigned, unsigned,
                                        struct nvml_compute_profile *);
    enum nvml_status (*computes)(struct nvml_partition *, unsigned, struct nvml_compute **,
                                 unsigned *);
    enum nvml_status (*compute_create)(struct nvml_partition *, unsigned, struct nvml_compute **);
    enum nvml_status (*compute_destroy)(struct nvml_compute *);
    enum nvml_status (*power_mw)(struct nvml_device *, unsigned *);
    enum nvml_status (*power_limit_mw)(struct nvml_device *, unsigned *);
    enum nvml_status (*energy_mj)(struct nvml_device *, unsigned long long *);
    enum nvml_status (*temperature)(struct nvml_device *, int, unsigned *);
    enum nvml_status (*clock_mhz)(struct nvml_device *, int, unsigned *);
    enum nvml_status (*clock_reasons)(struct nvml_device *, unsigned long long *);
    enum nvml_status (*nvlink_state)(struct nvml_device *, unsigned, int *);
    enum nvml_status (*nvlink_version)(struct nvml_device *, unsigned, unsigned *);
    enum nvml_status (*nvlink_peer)(struct nvml_device *, unsigned, struct nvml_pci *);
    enum nvml_status (*nvlink_peer_kind)(struct nvml_device *, unsigned, int *);
    enum nvml_status (*common_ancestor)(struct nvml_device *, struct nvml_device *, unsigned *);
    enum nvml_status (*fabric)(struct nvml_device *, struct nvml_fabric *);
    enum nvml_status (*fabric_v2)(struct nvml_device *, struct nvml_fabric_v2 *);
    enum nvml_status (*pcie_generation)(struct nvml_device *, unsigned *);
    enum nvml_status (*pcie_width)(struct nvml_device *, unsigned *);
    enum nvml_status (*pcie_replays)(struct nvml_device *, unsigned *);
    enum nvml_status (*ecc_errors)(struct nvml_device *, int, int, unsigned long long *);
    enum nvml_status (*remapped_rows)(struct nvml_device *, unsigned *, unsigned *, unsigned *,
                                      unsigned *);
    enum nvml_status (*fields)(struct nvml_device *, int, struct nvml_field *);
    enum nvml_status (*events_create)(struct nvml_events **);
    enum nvml_status (*events_register)(struct nvml_device *, unsigned long long,
                                        struct nvml_events *);
    enum nvml_status (*events_wait)(struct nvml_events *, struct nvml_event *, unsigned);
    enum nvml_status (*events_free)(struct nvml_events *);
};

#define NVML_CALL(nvml, call, ...) ((nvml)->call ? (nvml)->call(__VA_ARGS__) : NVML_NOT_SUPPORTED)

/* False if there is no such library. Once true, the first three calls exist. It stays loaded. */
bool nvml_load(struct nvml *nvml);

/* A field's value, or NaN. */
double nvml_field(const struct nvml *nvml, struct nvml_device *device, unsigned id);
