apiVersion: v1
kind: Service
metadata:
  name: vllm-chaos-master
spec:
  selector:
    app.kubernetes.io/name: vllm-chaos
    app.kubernetes.io/component: tester
  ports: [{port: 5557}]
---
# The master hands the API key to its workers, unencrypted.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: vllm-chaos-master
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: vllm-chaos
      app.kubernetes.io/component: tester
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: vllm-chaos
              app.kubernetes.io/component: worker
      ports: [{port: 5557}]
