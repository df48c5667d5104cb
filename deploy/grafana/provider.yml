apiVersion: 1
providers:
  - name: kernelmesh
    type: file
    options: {path: /etc/grafana/dashboards}
