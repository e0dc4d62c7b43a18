apiVersion: 1
providers:
  - name: vllm-chaos
    folder: vllm-chaos
    type: file
    options:
      path: /dashboards
