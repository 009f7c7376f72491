# A gang of four 8-GPU members, kept in one region on certified hosts:
#
#   tutti validate --cluster examples/cluster.yaml examples/training.yaml
#   tutti submit -f examples/training.yaml
apiVersion: v1
kind: ResourceRequest
metadata:
  name: fraud-model
  labels: {team: payments}
spec:
  hardware:
    compute:
      cpu: {cores: 96}
      accelerator: {type: h100, count: 8, memory: 80GB}
    memory:
      capacity: 768GiB
      numa: {policy: strict_local}
    network: {latency: low}
  workload:
    execution_model:
      job:
        structure: {size: 4}
        lifetime: {estimated_runtime: 6h, max_runtime: 12h}
      task: {checkpoint_interval: 20m}
    communication_pattern:
      pattern: {type: all_reduce, volume: high}
  policy:
    quality_of_service: {priority: high}
    efficiency:
      budget: {max_cost_per_hour: "$150"}
  security:
    isolation: {tenant_separation: required}
    compliance:
      data_residency: {region: eu-west}
      certification: [pci_dss]
  run:
    command: [torchrun, train.py, --epochs, 3]
    env: {NCCL_DEBUG: WARN}
