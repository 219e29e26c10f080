apiVersion: apps/v1
kind: Deployment
metadata:
  name: decode
spec:
  replicas: 1
  template:
    spec:
      containers:
        - name: modelserver
          image: lmsysorg/sglang
          command: [sglang, serve, --model-path, Qwen/Qwen3-8B, --disaggregation-mode, decode, --disaggregation-transfer-backend, nixl]
          resources:
            limits: {nvidia.com/gpu: 1}
