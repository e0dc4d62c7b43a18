# For compose.yaml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: vllm-chaos
    static_configs: [{targets: ["tester:9646"]}]
  - job_name: vllm
    static_configs: [{targets: ["vllm:8000"]}]
