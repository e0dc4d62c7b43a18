apiVersion: batch/v1
kind: Job
metadata:
  name: vllm-chaos
spec:
  # A new pod carries on the run. Status 3 is retried, since a stopped tester exits with it too.
  backoffLimit: 6
  podFailurePolicy:
    rules:
      # First, since an evicted tester exits 1 if it has already found something.
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      - action: FailJob
        onExitCodes: {containerName: tester, operator: In, values: [1, 2]}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: vllm-chaos
        app.kubernetes.io/component: tester
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 2000
        runAsGroup: 0
        fsGroup: 2000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tester
          image: vllm-chaos
          envFrom: [{configMapRef: {name: vllm-chaos}}]
          env:
            # Names the run folder, so that a new Job never repeats an old verdict.
            - name: JOB_UID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}
          ports: [{name: metrics, containerPort: 9646}]
          # No CPU limit: a throttled tester would fall behind its schedule.
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: runs, mountPath: /runs}
            - {name: settings, mountPath: /project}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: runs, persistentVolumeClaim: {claimName: vllm-chaos-runs}}
        - {name: settings, configMap: {name: vllm-chaos}}
        - {name: tmp, emptyDir: {}}
