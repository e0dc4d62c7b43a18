# Runs vLLM in the tester's pod, where process faults and the probe can reach it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches: [{path: job.yaml}]

images:
  - {name: vllm-chaos, newName: registry.example.com/vllm-chaos, newTag: latest}
  - {name: vllm, newName: vllm/vllm-openai, newTag: v0.36.0}

configMapGenerator:
  - name: vllm-chaos
    literals:
      - MODEL=Qwen/Qwen2.5-0.5B-Instruct
      - SCENARIO=release
    # For your own, copy it here, and set SCENARIO=/project/scenario.toml.
    # files: [scenario.toml]
