# Soaks a server that is already running, from Locust workers. It needs a secret first:
#   kubectl create secret generic vllm-chaos --from-literal=worker-token="$(openssl rand -hex 32)"
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, workers.yaml, master.yaml]
patches: [{path: job.yaml}]

images:
  - {name: vllm-chaos, newName: registry.example.com/vllm-chaos, newTag: latest}

configMapGenerator:
  - name: vllm-chaos
    literals:
      - URL=http://vllm:8000
      - SCENARIO=release
      - WORKERS=2
    # For your own, copy it here, and set SCENARIO=/project/scenario.toml.
    # files: [scenario.toml]

# As many as WORKERS.
replicas: [{name: vllm-chaos-workers, count: 2}]
