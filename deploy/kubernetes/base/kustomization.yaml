# What ../workers and ../sidecar share. Apply one of those.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [job.yaml, runs.yaml, network-policy.yaml]
