# Bursting, with a provider whose machines are more agents on this host:
#
#   tutti up -c examples/cloud.yaml
#   tutti run --set certification=pci_dss -- hostname
#   tutti cloud
cloud:
  after: 2s
  idle_for: 20s
  poll: 1s
  budget: {max_per_hour: $5}
  providers:
    local:
      plugin: ../providers/local
      join: ../providers/local/scripts/join.sh
      host_name: address
      templates:
        small: {cost_per_hour: $0.40, values: {spot: true}}
        certified: {cost_per_hour: $1.10, values: {pci_dss: true, region: eu-west}}
