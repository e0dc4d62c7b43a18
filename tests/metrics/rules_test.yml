rule_files: [../../deploy/prometheus/rules.yml]
evaluation_interval: 1m

tests:
  - name: a death counts in the rate, and only an unplanned one alerts
    interval: 1m
    input_series:
      - {series: 'vllm_chaos_run_start_time_seconds{run="r"}', values: 0x90}
      - {series: 'vllm_chaos_engine_deaths_total{run="r",replica="0",cause="unknown",injected="true"}', values: 0x10 1x80}
      - {series: 'vllm_chaos_engine_deaths_total{run="r",replica="0",cause="segfault",injected="false"}', values: 0x30 1x60}
      - {series: 'vllm_chaos_engine_deaths_total{run="r",replica="0",cause="other",injected="false"}', values: 0x55 1x35}
    promql_expr_test:
      - expr: round(3600 * replica:vllm_chaos_engine_deaths:rate1h)
        eval_time: 60m
        exp_samples:
          - {labels: '{run="r",replica="0",injected="true"}', value: 1}
          - {labels: '{run="r",replica="0",injected="false"}', value: 2}
    alert_rule_test:
      - {alertname: VllmUnplannedDeath, eval_time: 12m}
      - alertname: VllmUnplannedDeath
        eval_time: 32m
        exp_alerts:
          - exp_labels: {run: r, replica: "0", cause: segfault, injected: "false", severity: critical}
            exp_annotations:
              summary: "vLLM's engine died, and no fault caused it. Cause: segfault."
              description: Run r, replica 0. The tester's output has the root cause.
      - {alertname: VllmUnplannedDeath, eval_time: 50m}

  - name: a death before the only scrape of a run still alerts
    interval: 1m
    input_series:
      - {series: 'vllm_chaos_run_start_time_seconds{run="r"}', values: _ 30 stale}
      - {series: 'vllm_chaos_engine_deaths_total{run="r",replica="0",cause="other",injected="false"}', values: _ 1 stale}
    promql_expr_test:
      - expr: count(ALERTS{alertname="VllmUnplannedDeath",alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: "{}", value: 1}]
    alert_rule_test:
      - {alertname: VllmUnplannedDeath, eval_time: 20m}

  - name: CancelledErrors have a rate only where they are observed
    interval: 1m
    input_series:
      - {series: 'vllm_chaos_cancelled_errors_total{replica="0",kind="unplanned"}', values: 0+60x10}
      - {series: 'vllm_chaos_observing{replica="0",source="log"}', values: 1x10}
      - {series: 'vllm_chaos_observing{replica="0",source="probe"}', values: 1x10}
      - {series: 'vllm_chaos_requests_total{replica="0",workload="chat",outcome="ok"}', values: 0+180x10}
      - {series: 'vllm_chaos_requests_total{replica="0",workload="chat",outcome="failed"}', values: 0+60x10}
      - {series: 'vllm_chaos_cancelled_errors_total{replica="1",kind="unplanned"}', values: 0x10}
      - {series: 'vllm_chaos_observing{replica="1",source="log"}', values: 0x10}
      - {series: 'vllm_chaos_observing{replica="1",source="health"}', values: 1x10}
    promql_expr_test:
      - expr: round(replica:vllm_chaos_cancelled_errors:rate5m, 0.25)
        eval_time: 10m
        exp_samples: [{labels: '{replica="0",kind="unplanned"}', value: 1}]
      - expr: round(100 * replica:vllm_chaos_cancelled_errors_per_request:ratio_rate5m)
        eval_time: 10m
        exp_samples: [{labels: '{replica="0",kind="unplanned"}', value: 25}]

  - name: a hang alerts while it lasts, and a short one afterwards, unless a fault caused it
    interval: 1m
    input_series:
      - {series: 'vllm_chaos_server_hung_but_healthy{run="long",replica="0"}', values: 0x4 1x60}
      - {series: 'vllm_chaos_server_down{run="long",replica="0",injected="false"}', values: 0x4 1x60}
      - {series: 'vllm_chaos_false_health_total{run="long",replica="0",injected="false"}', values: 0x4 1x60}
      - {series: 'vllm_chaos_false_health_total{run="short",replica="0",injected="false"}', values: 0x4 1x60}
      - {series: 'vllm_chaos_server_hung_but_healthy{run="fault",replica="0"}', values: 0x4 1x60}
      - {series: 'vllm_chaos_server_down{run="fault",replica="0",injected="true"}', values: 0x4 1x60}
      - {series: 'vllm_chaos_server_down{run="fault",replica="0",injected="false"}', values: 0x64}
      - {series: 'vllm_chaos_false_health_total{run="fault",replica="0",injected="true"}', values: 0x4 1x60}
    promql_expr_test:
      - expr: count by (alertname, run) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="VllmHungButHealthy",run="long"}', value: 1}
          - {labels: '{alertname="VllmHungButHealthy",run="short"}', value: 1}
      - expr: count by (alertname, run) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="VllmHungButHealthy",run="long"}', value: 1}
          - {labels: '{alertname="VllmDown",run="long"}', value: 1}

  - name: a watch gives a server that never came up half an hour
    interval: 1m
    input_series:
      - {series: 'vllm_chaos_server_up{run="w",replica="0"}', values: 0x40}
      - {series: 'vllm_chaos_run_info{run="w",mode="watch"}', values: 1x40}
      - {series: 'vllm_chaos_run_start_time_seconds{run="w"}', values: 0x40}
    alert_rule_test:
      - {alertname: VllmDown, eval_time: 29m}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples: [{labels: '{alertname="VllmDown"}', value: 1}]

  - name: growth that lasts is a leak, but not growth that levels off, nor drift
    interval: 1m
    input_series:
      - {series: 'vllm_chaos_server_growing{run="r",replica="0",figure="memory",role="engine"}', values: 0x4 1x60}
      - {series: 'vllm_chaos_server_growing{run="r",replica="0",figure="memory",role="api"}', values: 1x20 0x40}
      - {series: 'vllm_chaos_server_growing{run="r",replica="0",figure="first-token-p95",role="server"}', values: 1x60}
    alert_rule_test:
      - {alertname: VllmLeak, eval_time: 19m}
      - alertname: VllmLeak
        eval_time: 40m
        exp_alerts:
          - exp_labels: {run: r, replica: "0", figure: memory, role: engine, severity: warning}
            exp_annotations:
              summary: "vLLM keeps growing: memory (engine)."
              description: Run r, replica 0. The tester's output has the rate.

  - name: load that stops alerts, but not an idle stage or one long stream
    interval: 1m
    input_series:
      - {series: 'vllm_chaos_load_expected{run="stopped"}', values: 1x30}
      - {series: 'vllm_chaos_requests_total{run="stopped",workload="chat",outcome="ok"}', values: 0+10x5 50x25}
      - {series: 'vllm_chaos_requests_total{run="stopped",workload="chat",outcome="excused"}', values: 0+10x30}
      - {series: 'vllm_chaos_chunks_total{run="stopped"}', values: 0+10x5 50x25}
      - {series: 'vllm_chaos_load_expected{run="idle"}', values: 1x5 0x25}
      - {series: 'vllm_chaos_requests_total{run="idle",workload="chat",outcome="ok"}', values: 0+10x5 50x25}
      - {series: 'vllm_chaos_chunks_total{run="idle"}', values: 0+10x5 50x25}
      - {series: 'vllm_chaos_load_expected{run="streaming"}', values: 1x30}
      - {series: 'vllm_chaos_requests_total{run="streaming",workload="chat",outcome="ok"}', values: 0x30}
      - {series: 'vllm_chaos_chunks_total{run="streaming"}', values: 0+10x30}
    alert_rule_test:
      - {alertname: VllmChaosLoadStopped, eval_time: 12m}
    promql_expr_test:
      - expr: count by (alertname, run) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="VllmChaosLoadStopped",run="stopped"}', value: 1}]

  - name: a tester that vanishes alerts, but not one that ended, moved or was replaced
    interval: 1m
    input_series:
      - {series: 'vllm_chaos_run_ended{instance="a",run="killed"}', values: 0x5 stale}
      - {series: 'vllm_chaos_run_ended{instance="b",run="ended"}', values: 0x4 1 stale}
      - {series: 'vllm_chaos_run_ended{instance="c",run="resumed"}', values: 0x5 stale}
      - {series: 'vllm_chaos_run_ended{instance="d",run="resumed"}', values: _x7 0x30}
      - {series: 'vllm_chaos_run_ended{instance="e",run="replaced"}', values: 0x5 stale}
      - {series: 'vllm_chaos_run_ended{instance="e",run="successor"}', values: _x7 0x30}
    promql_expr_test:
      - expr: count by (alertname, run) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="VllmChaosTesterGone",run="killed"}', value: 1}]
