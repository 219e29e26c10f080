# Workers without root, capabilities, tar or a writable root, whose libraries only their launch script names.
apiVersion: v1
kind: Service
metadata: {name: prefill}
spec:
  clusterIP: None
  selector: {llm-d.ai/role: prefill}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: prefill}
spec:
  replicas: 2
  selector:
    matchLabels: {llm-d.ai/role: prefill}
  template:
    metadata:
      labels: {llm-d.ai/role: prefill, app.kubernetes.io/instance: chat}
    spec:
      nodeSelector: {kubernetes.io/hostname: node1}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
      containers:
        - name: modelserver
          image: pd:lab
          command: [sh, -c]
          args:
            - |
              export LD_LIBRARY_PATH=/opt/pd/lib:/opt/pd/cudasim ENGINESIM_LOAD=/opt/pd/nixlsim/libnixl_capi.so
              exec vllm serve /opt/pd/models/in-house --port 8200 \
                --kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_both"}'
          env:
            - name: PATH
              value: /opt/pd/bin:/usr/bin
            - name: HF_TOKEN
              value: opensesame-opensesame
            - name: VLLM_NIXL_SIDE_CHANNEL_HOST
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          readinessProbe:
            httpGet: {path: /health, port: 8200}
            periodSeconds: 1
          resources:
            requests: {memory: 64Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: decode}
spec:
  replicas: 1
  selector:
    matchLabels: {llm-d.ai/role: decode}
  template:
    metadata:
      labels: {llm-d.ai/role: decode, app.kubernetes.io/instance: chat}
    spec:
      nodeSelector: {kubernetes.io/hostname: node2}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
      containers:
        - name: modelserver
          image: pd:lab
          command: [sh, -c]
          args:
            - |
              export LD_LIBRARY_PATH=/opt/pd/lib:/opt/pd/cudasim ENGINESIM_LOAD=/opt/pd/nixlsim/libnixl_capi.so
              exec vllm serve /opt/pd/models/in-house --port 8200 \
                --kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_both"}'
          env:
            - name: PATH
              value: /opt/pd/bin:/usr/bin
            - name: HF_TOKEN
              value: opensesame-opensesame
            - name: VLLM_NIXL_SIDE_CHANNEL_HOST
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: ENGINESIM_PREFILL
              value: prefill
            - name: ENGINESIM_PACE_MS
              value: "150"
          readinessProbe:
            httpGet: {path: /health, port: 8200}
            periodSeconds: 1
          resources:
            requests: {memory: 64Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
