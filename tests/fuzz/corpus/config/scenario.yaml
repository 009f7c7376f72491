hosts: {"n[1-2]": {cpus: 4, gpus: 2}}
groups: {g: {select: ngpus > 0}}
consumers: {/a: {own: {gpu: 50%}}, /b: {}}
plans: {night: {from: "20:00", to: "08:00", consumers: {/a: {share: 2}}}}
start: fri 17:00
until: 2d
jobs:
  - {name: j, consumer: /a, group: [g], gpus: 1, copies: 3, every: 1s, runs_for: 1h, stops_in: 1s}
  - {consumer: /c, at: 3m, resreq: n1, spec: {workload: {execution_model: {job: {structure: {size: 2}}}}}}
events:
  - {at: 1m, host: "n[1-2]", state: down, values: {rack: r1}}
  - {at: 2m, cancel: j.1}
  - {at: 3m, consumers: {/a: {limit: {gpu: 75%}}, /c: {}}}
