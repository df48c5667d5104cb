# Twenty nodes on mutual TLS, a feeder, Prometheus and Grafana. See docs/guide/docker.md.
#
#   docker compose up                                 simulated sensors; open http://127.0.0.1:3000
#   KM_FUSION=1 docker compose up                     through a fusion centre
#   KM_BROADCAST=1 docker compose up                  datagrams in place of gRPC links
#   KM_METHOD=omkl docker compose up                  another method
#   KM_CSV=./air.csv KM_TARGET=co docker compose up   your own data
name: kernelmesh

x-locked: &locked
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: on-failure

x-kernelmesh: &kernelmesh
  <<: *locked
  image: kernelmesh:local
  pull_policy: never
  depends_on: {setup: {condition: service_completed_successfully}}
  # Only `setup` reads the switches. The others carry them so that a change restarts them.
  environment:
    KM_FUSION: ${KM_FUSION:-0}
    KM_BROADCAST: ${KM_BROADCAST:-0}
    KM_METHOD: ${KM_METHOD:-consensus}
    KM_CSV: ${KM_CSV:-}
    KM_TARGET: ${KM_TARGET:-}
    KM_OPTIONS: ${KM_OPTIONS:-}
    KERNELMESH_DATE_ORDER: ${KERNELMESH_DATE_ORDER:-}
    KERNELMESH_DECIMAL: ${KERNELMESH_DECIMAL:-}
    KERNELMESH_TLS: /data

x-node: &node
  <<: *kernelmesh
  command: [sh, -ac, ". /data/run.env && exec kernelmesh-node"]

services:
  # Puts a key, the model file and run.env in each member's own volume, and then exits.
  setup:
    <<: *kernelmesh
    build: {context: ., dockerfile: deploy/docker/Dockerfile}
    command: python -m kernelmesh.cli.compose setup /fleet /input.csv ${KM_OPTIONS:-}
    depends_on: {}
    healthcheck: {disable: true}
    network_mode: none
    restart: "no"
    volumes: [
      {type: bind, source: "${KM_CSV:-/dev/null}", target: /input.csv, read_only: true,
        bind: {create_host_path: false}},
      "fleet:/fleet", "targets:/fleet/prometheus",
      "fusion:/fleet/fusion", "feeder:/fleet/feeder", "admin:/fleet/admin",
      "node-01:/fleet/node-01", "node-02:/fleet/node-02", "node-03:/fleet/node-03",
      "node-04:/fleet/node-04", "node-05:/fleet/node-05", "node-06:/fleet/node-06",
      "node-07:/fleet/node-07", "node-08:/fleet/node-08", "node-09:/fleet/node-09",
      "node-10:/fleet/node-10", "node-11:/fleet/node-11", "node-12:/fleet/node-12",
      "node-13:/fleet/node-13", "node-14:/fleet/node-14", "node-15:/fleet/node-15",
      "node-16:/fleet/node-16", "node-17:/fleet/node-17", "node-18:/fleet/node-18",
      "node-19:/fleet/node-19", "node-20:/fleet/node-20",
    ]

  node-01: {<<: *node, volumes: ["node-01:/data"]}
  node-02: {<<: *node, volumes: ["node-02:/data"]}
  node-03: {<<: *node, volumes: ["node-03:/data"]}
  node-04: {<<: *node, volumes: ["node-04:/data"]}
  node-05: {<<: *node, volumes: ["node-05:/data"]}
  node-06: {<<: *node, volumes: ["node-06:/data"]}
  node-07: {<<: *node, volumes: ["node-07:/data"]}
  node-08: {<<: *node, volumes: ["node-08:/data"]}
  node-09: {<<: *node, volumes: ["node-09:/data"]}
  node-10: {<<: *node, volumes: ["node-10:/data"]}
  node-11: {<<: *node, volumes: ["node-11:/data"]}
  node-12: {<<: *node, volumes: ["node-12:/data"]}
  node-13: {<<: *node, volumes: ["node-13:/data"]}
  node-14: {<<: *node, volumes: ["node-14:/data"]}
  node-15: {<<: *node, volumes: ["node-15:/data"]}
  node-16: {<<: *node, volumes: ["node-16:/data"]}
  node-17: {<<: *node, volumes: ["node-17:/data"]}
  node-18: {<<: *node, volumes: ["node-18:/data"]}
  node-19: {<<: *node, volumes: ["node-19:/data"]}
  node-20: {<<: *node, volumes: ["node-20:/data"]}

  fusion:
    <<: *kernelmesh
    command: [sh, -ac, ". /data/run.env && exec kernelmesh-fusion"]
    deploy: {replicas: "${KM_FUSION:-0}"}
    volumes: ["fusion:/data"]

  feeder:
    <<: *kernelmesh
    command: [sh, -ac, ". /data/run.env && exec python -m kernelmesh.cli.compose feed --rate ${KM_RATE:-5}"]
    init: true
    healthcheck: {test: "find /data/runs/*/fed -mmin -1 | grep -q ."}
    volumes: ["feeder:/data"]

  # The `kernelmesh` command with an admin's certificate: docker compose run --rm admin status
  admin:
    <<: *kernelmesh
    profiles: [admin]
    entrypoint: [kernelmesh]
    environment: {KERNELMESH_TLS: /data, KERNELMESH_NODE: "node-01:7070"}
    # Or `run` would start `setup` again, without the switches of the run that is going.
    depends_on: {}
    healthcheck: {disable: true}
    restart: "no"
    volumes: ["admin:/data"]

  prometheus:
    <<: *locked
    image: prom/prometheus:v2.42.0
    # The short look-back stops an earlier run from lingering on the dashboard.
    command: >-
      --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus
      --query.lookback-delta=30s
    depends_on: {setup: {condition: service_completed_successfully}}
    healthcheck: {test: "wget -qO /dev/null http://127.0.0.1:9090/-/ready"}
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "targets:/targets:ro", "prometheus:/prometheus"]

  grafana:
    <<: *locked
    image: grafana/grafana:11.6.0
    healthcheck: {test: "wget -qO /dev/null http://127.0.0.1:3000/api/health"}
    ports: ["127.0.0.1:3000:3000"]
    tmpfs: [/tmp]
    volumes:
      - ./deploy/grafana/grafana.ini:/etc/grafana/grafana.ini:ro
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/kernelmesh.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/kernelmesh.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/kernelmesh.json:ro
      - grafana:/var/lib/grafana

volumes: {
  fleet, fusion, feeder, admin, targets, prometheus, grafana,
  node-01, node-02, node-03, node-04, node-05, node-06, node-07, node-08, node-09, node-10,
  node-11, node-12, node-13, node-14, node-15, node-16, node-17, node-18, node-19, node-20,
}
