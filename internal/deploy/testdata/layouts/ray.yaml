applications:
  - import_path: ray.serve.llm:build_pd_openai_app
    runtime_env:
      env_vars: {A: b}
    args:
      prefill_config:
        runtime_env:
          pip: [nixl]
        engine_kwargs:
          kv_transfer_config: {kv_connector: NixlConnector, kv_role: kv_both}
      decode_config:
        engine_kwargs:
          kv_transfer_config:
            kv_connector: NixlConnector
            kv_role: kv_both
