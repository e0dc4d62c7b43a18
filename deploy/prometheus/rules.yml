# Recording rules and alerts for vllm-chaos, in a soak or a watch. They hold under any job name.
groups:
  - name: vllm-chaos-rates
    rules:
      - record: replica:vllm_chaos_engine_deaths:rate1h
        expr: sum without (cause) (rate(vllm_chaos_engine_deaths_total[1h]))

      # Absent while neither the log nor the probe is observed, since a zero would mislead.
      - record: replica:vllm_chaos_cancelled_errors:rate5m
        expr: |
          rate(vllm_chaos_cancelled_errors_total[5m])
          and ignoring (kind, source) vllm_chaos_observing{source=~"log|probe"} == 1

      - record: replica:vllm_chaos_cancelled_errors_per_request:ratio_rate5m
        expr: |
          replica:vllm_chaos_cancelled_errors:rate5m
          / ignoring (kind) group_left ()
          (sum without (workload, outcome) (rate(vllm_chaos_requests_total[5m])) > 0)

  - name: vllm-chaos-alerts
    rules:
      # The second half catches a death that came before the first scrape.
      - alert: VllmUnplannedDeath
        expr: |
          increase(vllm_chaos_engine_deaths_total{injected="false"}[15m]) > 0
          or (
            last_over_time(vllm_chaos_engine_deaths_total{injected="false"}[15m]) > 0
            and ignoring (replica, cause, injected)
            time() - last_over_time(vllm_chaos_run_start_time_seconds[15m]) < 900
          )
        labels:
          severity: critical
        annotations:
          summary: "vLLM's engine died, and no fault caused it. Cause: {{ $labels.cause }}."
          description: "Run {{ $labels.run }}, replica {{ $labels.replica }}. The tester's output has the root cause."

      - alert: VllmHungButHealthy
        expr: |
          (vllm_chaos_server_hung_but_healthy == 1
            and ignoring (injected) vllm_chaos_server_down{injected="false"} == 1)
          or sum without (injected) (increase(vllm_chaos_false_health_total{injected="false"}[15m])) > 0
        labels:
          severity: critical
        annotations:
          summary: vLLM gave no token while /health said 200.
          description: "Run {{ $labels.run }}, replica {{ $labels.replica }}. A liveness probe on /health will not restart it."

      # The second half is for a watch whose server never came up.
      - alert: VllmDown
        expr: |
          vllm_chaos_server_down{injected="false"} == 1
          or ignoring (injected) (
            vllm_chaos_server_up == 0
            and on (instance, run) vllm_chaos_run_info{mode="watch"}
            and on (instance, run) time() - vllm_chaos_run_start_time_seconds > 1800
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: vLLM is down or out of reach, and no fault caused it.
          description: "Run {{ $labels.run }}, replica {{ $labels.replica }}."

      # A cache that is still filling looks the same for a while.
      - alert: VllmLeak
        expr: vllm_chaos_server_growing{figure!~".+-token-p.+"} == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "vLLM keeps growing: {{ $labels.figure }} ({{ $labels.role }})."
          description: "Run {{ $labels.run }}, replica {{ $labels.replica }}. The tester's output has the rate."

      - alert: VllmChaosLoadStopped
        expr: |
          vllm_chaos_load_expected == 1
          and sum without (workload, outcome) (increase(vllm_chaos_requests_total{outcome=~"ok|rejected"}[5m])) == 0
          and increase(vllm_chaos_chunks_total[5m]) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The soak should be under load, but nothing has been answered for ten minutes.
          description: "Run {{ $labels.run }}, replica {{ $labels.replica }}."

      - alert: VllmChaosTesterGone
        expr: |
          last_over_time(vllm_chaos_run_ended[1h]) == 0
          unless on (run) vllm_chaos_run_ended
          unless ignoring (run) vllm_chaos_run_ended
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The tester stopped reporting before its run had ended.
          description: "Run {{ $labels.run }}. Nothing is being loaded or watched."
