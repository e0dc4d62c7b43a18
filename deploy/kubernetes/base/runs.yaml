# The journal is SQLite, so use block storage and not NFS.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: vllm-chaos-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
