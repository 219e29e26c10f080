model:
  path: small
backend:
  prefill_environment:
    A: "1"
  sglang_config:
    prefill:
      disaggregation-transfer-backend: nixl
    decode:
      disaggregation-transfer-backend: nixl
