apiVersion: batch/v1
kind: Job
metadata:
  name: vllm-chaos
spec:
  template:
    spec:
      containers:
        - name: tester
          # Add --allow-disruption if nobody else depends on the server.
          args:
            - soak
            - $(SCENARIO)
            - --url=$(URL)
            - --startup-timeout=30m
            - --resume
            - --out=/runs/$(JOB_UID)
            - --metrics-host=0.0.0.0
            - --remote-workers=$(WORKERS)
            - --master-address=0.0.0.0:5557
          env:
            - name: VLLM_CHAOS_WORKER_TOKEN
              valueFrom:
                secretKeyRef: {name: vllm-chaos, key: worker-token}
            - name: VLLM_API_KEY
              valueFrom:
                secretKeyRef: {name: vllm-chaos, key: api-key, optional: true}
