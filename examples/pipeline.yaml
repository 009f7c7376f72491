# Three requests that start in the order of their `after`:
#
#     tutti wait $(tutti submit -f examples/pipeline.yaml)
metadata: {name: prepare}
workload: {execution_model: {task: {dependencies: dag}}}
run: {command: [echo, prepared]}
---
metadata: {name: train}
after: prepare
array: 0-3%2
run: {command: [sh, -c, "echo trained with seed $TUTTI_ARRAY_INDEX"]}
---
metadata: {name: report}
after: train
run: {command: [echo, reported]}
