# A day on 64 GPUs:  tutti sim examples/scenario.yaml --html day.html
# /prod owns half of the H100s and lends them while it is idle. Two research teams share the rest.
hosts:
  h100-[1-6]: {cpus: 128, mem: 1TiB, gpus: 8, gpu_model: H100, gpu_mem: 80GiB, numa_nodes: 2}
  t4-[1-4]: {cpus: 32, mem: 256GiB, gpus: 4, gpu_model: T4, gpu_mem: 16GiB}

groups:
  h100: {select: "gpu_model == 'H100'"}
  t4: {select: "gpu_model == 'T4'"}

consumers:
  /prod: {priority: 10, groups: {h100: {own: {gpu: 24}}}}
  /research/vision: {share: 2, grace: 2m}
  /research/speech: {share: 1}

jobs:
  - {name: serve, consumer: /prod, group: h100, gpus: 8, preemptible: false}
  - {name: peak, consumer: /prod, group: h100, gpus: 8, at: 9h, copies: 2, every: 1h, runs_for: 7h}
  - name: sweep
    consumer: /research/vision
    group: [h100, t4]
    gpus: 1
    copies: 400
    every: 3m
    runs_for: 2h
    stops_in: 45s
  - name: pretrain  # elastic: it takes as many members as it can get
    consumer: /research/speech
    group: h100
    gpus: 4
    members: 6
    min_members: 2
    at: 3h
    runs_for: 16h
  - {name: evals, consumer: /research/speech, group: t4, gpus: 2, at: 6h, copies: 30, every: 20m,
     runs_for: 90m}
  - {name: giant, consumer: /research/vision, gpus: 16, at: 12h}  # no host has that many

events:
  - {at: 13h, host: h100-6, state: down}
  - {at: 15h, host: h100-6, state: up}
  - {at: 20h, consumers: {/research/vision: {share: 2, limit: {gpu: 50%}}}}

until: 24h
