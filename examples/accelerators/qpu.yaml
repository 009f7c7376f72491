# The simulated quantum processor: tutti submit -f examples/accelerators/qpu.yaml
apiVersion: v1
kind: ResourceRequest
metadata: {name: circuit}
spec:
  hardware:
    compute:
      cpu: {cores: 0.1}
  resreq: select[qpu_qubits >= 100 && qpu_fidelity >= 0.99] rusage[qpus=1]
  run:
    command: [sh, -c, 'echo "on simulated qpu0"; sleep "${WORK_SECONDS:-20}"']
