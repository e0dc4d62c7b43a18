# Nothing may connect to these pods, but for Prometheus to the exporter.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: vllm-chaos
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: vllm-chaos}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: 9646}]
