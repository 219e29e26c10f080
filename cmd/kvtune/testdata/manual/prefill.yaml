apiVersion: apps/v1
kind: Deployment
metadata:
  name: prefill
spec:
  replicas: 1
  template:
    spec:
      containers:
        - name: modelserver
          image: vllm/vllm-openai
          command: [vllm, serve, Qwen/Qwen3-8B, --kv-transfer-config, '{"kv_connector":"NixlConnector","kv_role":"kv_both"}']
          resources:
            limits: {nvidia.com/gpu: 1}
