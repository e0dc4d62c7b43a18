# docker compose --profile gpu up -d     vLLM on this host's NVIDIA GPUs, soaked for a day
# docker compose --profile mock up -d    two minutes against the mock, with no GPU
# Grafana is at http://127.0.0.1:3000. Set the ${VARIABLES} in the shell, or in .env here.
name: vllm-chaos

x-common: &common
  security_opt: [no-new-privileges:true]
  cap_drop: [ALL]
  logging:
    driver: local # It rotates.

x-ours: &ours
  <<: *common
  image: vllm-chaos:local
  pull_policy: never # `kit` builds it.

x-tester: &tester
  <<: *ours
  entrypoint: [sh, /shared/attach.sh]
  volumes: [runs:/runs, shared:/shared, ..:/project:ro]
  ulimits: {nofile: 65536}
  stop_grace_period: 2m

services:
  # Hands the supervisor and the probe to the server's container, and exits.
  kit:
    <<: *ours
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    entrypoint: [cp, -R, /opt/kit/., /shared]
    volumes: [shared:/shared]

  vllm:
    <<: *common
    profiles: [gpu]
    image: ${VLLM_IMAGE:-vllm/vllm-openai:v0.36.0}
    user: "2000:0"
    init: true
    entrypoint: [python3, /shared/supervise.py, vllm, serve]
    command: >-
      ${MODEL:-Qwen/Qwen2.5-0.5B-Instruct}
      ${VLLM_ARGS---enable-auto-tool-choice --tool-call-parser hermes}
    environment: [HOME=/home/vllm, USER=vllm, HF_TOKEN]
    working_dir: /home/vllm
    volumes: [shared:/shared, models:/home/vllm/.cache]
    shm_size: 16gb
    stop_grace_period: 30s
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    depends_on:
      kit: {condition: service_completed_successfully}

  # Each start is a new run, unless RUN names one to carry on.
  tester:
    <<: *tester
    profiles: [gpu]
    pid: service:vllm
    # NVML, to read GPU memory. Where it gives only the host's pids, the probe's figure is used.
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu, utility]}]
    command: >-
      soak ${SCENARIO:-release} --url http://vllm:8000 --probe-dir /shared/sockets
      --allow-disruption --metrics-host 0.0.0.0 ${RUN:+--resume --out /runs/$RUN} ${SOAK_ARGS:-}
    depends_on: [vllm]

  # The aliases let one Prometheus configuration serve both profiles.
  mock:
    <<: *ours
    profiles: [mock]
    init: true
    entrypoint: [python3, /shared/supervise.py, vllm-chaos]
    command: mock --host 0.0.0.0 --port 8000 ${MOCK_ARGS:-}
    volumes: [shared:/shared]
    networks:
      default: {aliases: [vllm]}
    depends_on:
      kit: {condition: service_completed_successfully}

  mock-tester:
    <<: *tester
    profiles: [mock]
    pid: service:mock
    command: >-
      soak ${SCENARIO:-smoke} --url http://vllm:8000
      --allow-disruption --metrics-host 0.0.0.0 ${RUN:+--resume --out /runs/$RUN} ${SOAK_ARGS:-}
    networks:
      default: {aliases: [tester]}
    depends_on: [mock]

  prometheus:
    <<: *common
    image: prom/prometheus:v3.13.1
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
    volumes: [./prometheus:/etc/prometheus:ro, metrics:/prometheus]
    restart: unless-stopped

  # Read-only and on loopback. It has no accounts, and so no password.
  grafana:
    <<: *common
    image: grafana/grafana:13.3.0
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    environment:
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/overview.json
    volumes:
      - ./grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../dashboards:/dashboards:ro
    restart: unless-stopped

volumes:
  metrics:
  models:
  runs:
  shared:
