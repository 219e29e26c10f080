prefill:
  containers:
    - name: sglang
      args: [--disaggregation-mode, prefill, --disaggregation-transfer-backend, nixl]
decode:
  containers:
    - name: sglang
      args: [--disaggregation-mode, decode, --disaggregation-transfer-backend, nixl]
