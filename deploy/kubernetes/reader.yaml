# Holds the volume for an hour after the Job has ended: kubectl cp vllm-chaos-reader:/runs runs
apiVersion: v1
kind: Pod
metadata:
  name: vllm-chaos-reader
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 2000
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: reader
      image: python:3.12-slim-trixie
      command: [sleep, 1h]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts: [{name: runs, mountPath: /runs, readOnly: true}]
  volumes:
    - {name: runs, persistentVolumeClaim: {claimName: vllm-chaos-runs}}
