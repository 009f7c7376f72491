/* What is known of a device, from NVML or an exporter, and how its host sums that up. */
#include "ontology/builtin.h"

#define BOOLEAN VALUE_BOOLEAN, ENTITY_DEVICE, NULL, DIRECTION_NONE
#define STRING VALUE_STRING, ENTITY_DEVICE, NULL, DIRECTION_NONE
#define LOAD(unit) VALUE_NUMERIC, ENTITY_DEVICE, unit, DIRECTION_LOAD
#define CAPACITY(unit) VALUE_NUMERIC, ENTITY_DEVICE, unit, DIRECTION_CAPACITY

enum {
    STATIC = 0,
    LIVE = 1000,
};

const struct resource builtin_device_resources[] = {
    {"device_type", STRING, STATIC, "the kind of device, such as gpu or npu"},
    {"device_index", LOAD(NULL), STATIC, "its number among the host's devices of that kind"},
    {"device_numa_node", LOAD(NULL), STATIC, "the NUMA node that it is attached to"},
    {"device_state", STRING, LIVE, "for a GPU: up, draining, drained, observing or failed",
     .administered = true},
    {"ngpus", VALUE_NUMERIC, ENTITY_HOST, NULL, DIRECTION_CAPACITY, STATIC, "the host's GPUs",
     .consumable = true},

    {"gpu_vendor", STRING, STATIC, "the GPU's maker", SUMMARY_FIRST},
    {"gpu_model", STRING, STATIC, "its product name", SUMMARY_FIRST},
    {"gpu_uuid", STRING, STATIC, "its unique identifier"},
    {"gpu_pci_bus_id", STRING, STATIC, "its PCI address"},
    {"gpu_driver_version", STRING, STATIC, "the version of its driver", SUMMARY_FIRST},
    {"gpu_cuda_version", STRING, STATIC, "the newest CUDA that its driver runs", SUMMARY_FIRST},
    {"gpu_compute_capability", CAPACITY(NULL), STATIC, "its CUDA compute capability, such as 8.6",
     SUMMARY_MIN},

    {"gpu_mem_total", CAPACITY("MiB"), STATIC, "its memory", SUMMARY_MAX},
    {"gpu_mem_used", LOAD("MiB"), LIVE, "its memory in use", SUMMARY_MEAN},
    {"gpu_mem_free", CAPACITY("MiB"), LIVE, "its free memory", SUMMARY_MAX},
    {"gpu_mem_reserved", LOAD("MiB"), LIVE, "memory that its driver keeps", SUMMARY_MEAN},
    {"gpu_mem_boundary", STRING, LIVE,
     "while it is shared: the lowest boundary that its free memory has crossed"},

    {"gpu_util", LOAD("%"), LIVE, "share of time that a kernel ran", SUMMARY_MEAN},
    {"gpu_mem_util", LOAD("%"), LIVE, "share of time that memory was accessed", SUMMARY_MEAN},
    {"gpu_encoder_util", LOAD("%"), LIVE, "use of its video encoder", SUMMARY_MEAN},
    {"gpu_decoder_util", LOAD("%"), LIVE, "use of its video decoder", SUMMARY_MEAN},
    {"gpu_engine_active", LOAD("%"), LIVE, "profiled use of its compute engine", SUMMARY_MEAN},
    {"gpu_sm_active", LOAD("%"), LIVE, "profiled use of its multiprocessors", SUMMARY_MEAN},
    {"gpu_tensor_active", LOAD("%"), LIVE, "profiled use of its tensor cores", SUMMARY_MEAN},
    {"gpu_dram_active", LOAD("%"), LIVE, "profiled use of its memory interface", SUMMARY_MEAN},
    {"gpu_processes", LOAD(NULL), LIVE, "compute processes that hold it", SUMMARY_SUM},

    {"gpu_mig_mode", BOOLEAN, LIVE, "it is in MIG mode, so only its instances are given out",
     SUMMARY_MAX},
    {"gpu_mig_profiles", STRING, STATIC,
     "the profiles that it could be divided into, and how many of each"},
    {"gpu_mig_profile", STRING, STATIC, "for a MIG instance: its profile, such as 1g.10gb"},
    {"gpu_mig_card", STRING, STATIC, "the GPU that it is a part of"},
    {"gpu_mig_busy", BOOLEAN, LIVE, "a process holds it"},
    {"gpu_mig_available", CAPACITY(NULL), LIVE, "1 if it could be given out now, or else 0",
     SUMMARY_SUM, .administered = true},

    {"gpu_power", LOAD("W"), LIVE, "the power that it draws", SUMMARY_SUM},
    {"gpu_power_limit", LOAD("W"), LIVE, "the most power that it may draw", SUMMARY_SUM},
    {"gpu_energy", LOAD("J"), LIVE, "energy used since its driver loaded", SUMMARY_SUM},
    {"gpu_temperature", LOAD("C"), LIVE, "its temperature", SUMMARY_MAX},
    {"gpu_mem_temperature", LOAD("C"), LIVE, "the temperature of its memory", SUMMARY_MAX},
    {"gpu_sm_clock", CAPACITY("MHz"), LIVE, "the clock of its multiprocessors", SUMMARY_MEAN},
    {"gpu_mem_clock", CAPACITY("MHz"), LIVE, "the clock of its memory", SUMMARY_MEAN},
    {"gpu_throttled", BOOLEAN, LIVE, "heat or a power fault is slowing it", SUMMARY_MAX},

    {"gpu_links", STRING, STATIC,
     "its path to each of the host's GPUs, as nvidia-smi topo -m has it"},
    {"gpu_link_bandwidth", CAPACITY("GB/s"), STATIC, "one NVLink or Infinity Fabric link, one way",
     SUMMARY_MIN},
    {"gpu_nics", STRING, STATIC, "the RDMA adapters that are nearest to it"},
    {"gpu_nvlinks", CAPACITY(NULL), LIVE, "its active NVLinks", SUMMARY_MIN},
    {"gpu_pcie_generation", CAPACITY(NULL), LIVE, "its PCIe link's generation", SUMMARY_MIN},
    {"gpu_pcie_width", CAPACITY(NULL), LIVE, "its PCIe link's lanes", SUMMARY_MIN},
    {"gpu_pcie_rx", LOAD("MB/s"), LIVE, "PCIe traffic to it", SUMMARY_SUM},
    {"gpu_pcie_tx", LOAD("MB/s"), LIVE, "PCIe traffic from it", SUMMARY_SUM},
    {"gpu_pcie_replays", LOAD(NULL), LIVE, "PCIe packets sent again", SUMMARY_SUM},

    {"gpu_healthy", BOOLEAN, LIVE,
     "false after a fatal Xid, an uncorrectable ECC error or the GPU's loss", SUMMARY_MIN},
    {"gpu_fault", STRING, LIVE, "the latest fault that has made it unhealthy"},
    {"gpu_fatal_xid", LOAD(NULL), LIVE, "the latest fatal Xid error that its agent has heard of"},
    {"gpu_last_xid", LOAD(NULL), LIVE, "the code of its last Xid error, or 0 for none"},
    {"gpu_ecc_corrected", LOAD(NULL), LIVE, "corrected ECC errors since its driver loaded",
     SUMMARY_SUM},
    {"gpu_ecc_uncorrected", LOAD(NULL), LIVE, "uncorrectable ECC errors since its driver loaded",
     SUMMARY_SUM},
    {"gpu_remapped_rows_corrected", LOAD(NULL), LIVE, "memory rows replaced for corrected errors",
     SUMMARY_SUM},
    {"gpu_remapped_rows_uncorrected", LOAD(NULL), LIVE,
     "memory rows replaced for uncorrectable errors", SUMMARY_SUM},
    {"gpu_remap_failed", BOOLEAN, LIVE, "a faulty memory row could not be replaced", SUMMARY_MAX},
    {NULL},
};
