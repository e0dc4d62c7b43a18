apiVersion: batch/v1
kind: Job
metadata:
  name: vllm-chaos
spec:
  template:
    spec:
      shareProcessNamespace: true
      initContainers:
        # Hands the supervisor and the probe to the server's container.
        - name: kit
          image: vllm-chaos
          command: [cp, -R, /opt/kit/., /shared]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: shared, mountPath: /shared}]

        # With this restart policy it runs beside the tester, and ends when the tester does.
        - name: vllm
          image: vllm
          restartPolicy: Always
          command: [python3, /shared/supervise.py, vllm, serve]
          args:
            - $(MODEL)
            - --host=127.0.0.1
            - --enable-auto-tool-choice
            - --tool-call-parser=hermes
          workingDir: /home/vllm
          envFrom: [{configMapRef: {name: vllm-chaos}}]
          env:
            - {name: HOME, value: /home/vllm}
            - {name: USER, value: vllm}
            - {name: VLLM_HOST_IP, value: 127.0.0.1}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: vllm-chaos, key: hf-token, optional: true}
          # Sized for the default model. Memory includes /dev/shm, and the disk holds the weights.
          # A pod that uses more than it requests is the first to be evicted.
          resources:
            requests: {cpu: "4", memory: 16Gi, ephemeral-storage: 30Gi}
            limits: {nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shared, mountPath: /shared}
            - {name: models, mountPath: /home/vllm/.cache}
            - {name: shm, mountPath: /dev/shm}
      containers:
        - name: tester
          command: [sh, /shared/attach.sh]
          args:
            - soak
            - $(SCENARIO)
            - --url=http://127.0.0.1:8000
            # The probe also reports GPU memory, since a pod's containers cannot share a GPU.
            - --probe-dir=/shared/sockets
            - --allow-disruption
            - --resume
            - --out=/runs/$(JOB_UID)
            - --metrics-host=0.0.0.0
          volumeMounts: [{name: shared, mountPath: /shared}]
      volumes:
        - {name: shared, emptyDir: {}}
        - {name: models, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory}}
