apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm-chaos-workers
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: vllm-chaos
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 2000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: vllm-chaos
          args: [worker, "vllm-chaos-master:5557", --stay]
          env:
            - name: VLLM_CHAOS_WORKER_TOKEN
              valueFrom:
                secretKeyRef: {name: vllm-chaos, key: worker-token}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /project}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: vllm-chaos}}
        - {name: tmp, emptyDir: {}}
