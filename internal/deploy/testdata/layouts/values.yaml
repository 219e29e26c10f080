modelArtifacts:
  uri: hf://"{{ .Values.modelArtifacts.name }}"
prefill:
  containers:
  - name: "vllm"
    env:
      - name: UCX_TLS
        value: "tcp,cuda_copy"
decode:
  containers:
  - name: "vllm"
    mountModelVolume: true
