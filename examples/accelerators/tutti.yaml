# Two NPUs and a quantum processor, all SIMULATED by elim/elim.simulated.
#   tutti up -c examples/accelerators/tutti.yaml
# docs/accelerators.md goes through it.

elim_dirs: [elim]

# A job selects and reserves on its host's summary of the devices.
resources:
  npus: {type: numeric, higher: capacity, describes: device, summary: sum, consumable: true, interval: 5s}
  npu_model: {type: string, describes: device, summary: first}
  npu_tops: {type: numeric, higher: capacity, describes: device, summary: min}
  npu_power: {type: numeric, unit: W, higher: load, describes: device, summary: sum, interval: 5s}

  qpus: {type: numeric, higher: capacity, describes: device, summary: sum, consumable: true, interval: 5s}
  qpu_model: {type: string, describes: device, summary: first}
  qpu_qubits: {type: numeric, higher: capacity, describes: device, summary: min}
  qpu_fidelity:
    type: numeric
    higher: capacity
    describes: device
    summary: min
    interval: 5s
    expires: 1m # an old calibration selects nothing
    description: of a two-qubit gate, at the last calibration
