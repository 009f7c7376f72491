# A fleet to query with no broker running:
#
#   tutti hosts --cluster examples/cluster.yaml 'select(ngpus >= 4) order(cost_per_hour)'
#   tutti devices --cluster examples/cluster.yaml 'gpu_mem_total >= 40G && rack == r2'
#   tutti instances --cluster examples/cluster.yaml 'order(llm_score_code)'

resources:
  fabric: {type: string, description: the network between hosts}
  scratch_free: {type: numeric, unit: GiB, higher: capacity, interval: 5s}

hosts:
  train[01-08]:
    cpus: 224
    mem: 2TiB
    gpus: 8
    gpu_model: H100
    gpu_mem: 80GiB
    numa_nodes: 2
    values: {region: eu-west, fabric: ib-ndr, rdma: true, scratch_free: 28TiB, cost_per_hour: $31}
  train[01-04]: {values: {rack: r1}}
  train[05-08]: {values: {rack: r2, pci_dss: true}}
  serve[1-4]:
    cpus: 48
    mem: 192GiB
    gpus: 4
    gpu_model: L4
    gpu_mem: 24GiB
    values: {region: eu-west, rack: r3, fabric: ethernet, cost_per_hour: $4.60}
  batch[1-4]:
    cpus: 128
    mem: 512GiB
    values: {region: us-east, rack: r9, fabric: ethernet, spot: true, cost_per_hour: $1.90}

instances:
  chat-small:
    url: http://serve1:8000
    host: serve1
    devices: [gpu0]
    values: {llm_score_code: 55}
  chat-large:
    url: http://train08:8000
    host: train08
    devices: [gpu0, gpu1]
    values: {llm_score_code: 82}
