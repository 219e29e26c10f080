# A model server in llm-d's form, cut down to what kvtune reads. It has no router or sidecar, so it cannot serve as it is.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: decode
spec:
  replicas: 2
  selector:
    matchLabels:
      llm-d.ai/role: decode
  template:
    metadata:
      labels:
        llm-d.ai/role: decode
    spec:
      containers:
        - name: modelserver
          image: vllm/vllm-openai:v0.28.0
          command: [vllm, serve]
          args:
            - Qwen/Qwen3-8B
            - --kv-transfer-config
            - '{"kv_connector":"NixlConnector","kv_role":"kv_both"}'
          env:
            - name: VLLM_NIXL_SIDE_CHANNEL_HOST
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
          resources:
            limits:
              nvidia.com/gpu: 1
