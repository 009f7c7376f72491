# Bare sections, for use with any command:
#
#   tutti run -f examples/sections.yaml -- python evaluate.py
hardware:
  compute:
    accelerator: {slice: 6GiB}
policy:
  quality_of_service: {class: best_effort}
  efficiency:
    objective: {cost: minimize}
  placement:
    constraint:
      - {attribute: rack, operator: not_in, values: [r1, r2]}
    preferred_region: eu-west
