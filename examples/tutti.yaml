# A configuration for `tutti up -c examples/tutti.yaml`. Every key is optional, and
# docs/configuration.md describes them all.

# Values of your own. An ELIM can report those that have an interval.
resources:
  scratch_free: {type: numeric, unit: MiB, higher: capacity, interval: 5s}
  fabric: {type: string}

# What only the administrator knows about hosts, by name or range.
# hosts:
#   gpu[01-16]: {values: {rack: r1, region: eu-west, fabric: ib-ndr}}

# Who work belongs to: tutti run --consumer /research/vision -- COMMAND
consumers:
  /prod: {grace: 10s}
  /research: {grace: 2m}
  /research/vision: {}
  /research/speech: {}

# Model servers that are already running. Their models are discovered.
instances:
  small: {url: "http://127.0.0.1:8000", values: {llm_score_code: 55}}
  large: {url: "http://127.0.0.1:8001", values: {llm_score_code: 82}}

gateway:
  # Model names that clients may ask for, beside the servers' own.
  routes:
    coder: {resreq: "select(llm_score_code >= 70) order(llm_score_code)"}
    quickest: {resreq: "order(queue_depth, ttft_p95)"}
