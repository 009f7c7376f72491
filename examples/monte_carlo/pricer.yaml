apiVersion: v1
kind: ResourceRequest
metadata: {name: pricer}
spec:
  hardware: {compute: {cpu: {cores: 1}}}
  run:
    command: [python3, price.py, serve]
    workdir: .
  service:
    replicas: {min: 0, max: 100}
    phases:
      invoke: {timeout: 1m}
