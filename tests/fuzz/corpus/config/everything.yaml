resources: {seats: {type: numeric, unit: MiB, higher: load, consumable: yes, summary: sum}}
elim_dirs: elim
exporters: [a:1]
hosts:
  n[1-2]: &host {cpus: 4, mem: 1G, gpus: 2, gpu_model: T4, numa_nodes: 2, values: {rack: r}}
  m[01,3]: {<<: *host, values: {seats: 2GiB, spot: no, gpu_util: 5%}}
groups: {g: {select: "ngpus > 1", per_host: {gpu: 1}}}
consumers:
  /a: {limit: {gpu: 50%}, grace: 1m, groups: {g: {own: {cpu: 4}, lend: {cpu: 2}}}}
  /a/b: {own: {gpu: 5%}, share: 2, priority: 1}
fairshare: {half_life: 7d}
instances: {i: {url: "http://a:1/v1", host: n1, devices: [0]}}
gateway: {policy: cost, routes: {r: {resreq: order(ut)}}, keys: [{key_file: other, consumer: /a/b}]}
