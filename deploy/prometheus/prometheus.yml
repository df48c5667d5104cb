# For the fleet of docker-compose.yml. docs/guide/monitoring.md has the settings for real devices.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: kernelmesh
    # The set-up step lists the members of the current run here.
    file_sd_configs:
      - files: [/targets/targets.json]
        refresh_interval: 5s
