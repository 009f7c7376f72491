# One of the simulated NPUs: tutti submit -f examples/accelerators/npu.yaml
apiVersion: v1
kind: ResourceRequest
metadata: {name: infer}
spec:
  hardware:
    compute:
      cpu: {cores: 0.1}
  resreq: select[npu_tops >= 300] order[npu_power] rusage[npus=1]
  run:
    workdir: .
    command: [./with-npu, sh, -c, 'echo "on simulated $NPU"; sleep "${WORK_SECONDS:-20}"']
