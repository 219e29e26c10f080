prefill:
  containers:
    - name: vllm
      args: [--kv-transfer-config, '{"kv_connector":"NixlConnector","kv_role":"kv_both"}']
decode:
  containers:
    - name: vllm
      args: [--kv-transfer-config, '{"kv_connector":"NixlConnector","kv_role":"kv_both"}']
