# Scrape the fleet under the job name `kernelmesh`. Test with: promtool test rules alerts_test.yml
groups:
  - name: kernelmesh
    rules:
      - alert: KernelmeshNodeDown
        expr: up{job="kernelmesh"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Check its power, network and log."

      - alert: KernelmeshStorageFailing
        expr: kernelmesh_storage_writable == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its state. Free space or replace the card."

      - alert: KernelmeshSilenced
        expr: kernelmesh_silenced == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is retired or a clone. Enroll it under a new name."

      # A node that has never had a label only predicts, and is not stalled.
      - alert: KernelmeshLearningStalled
        expr: (kernelmesh_samples_total > 0) == kernelmesh_samples_total offset 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has learned nothing for an hour. Check its labels."

      # A busy link can always be a few updates behind, so only a growing backlog counts.
      - alert: KernelmeshPeerBehind
        expr: |
          min_over_time(kernelmesh_peer_updates_behind[10m])
          > max_over_time(kernelmesh_peer_updates_behind[10m] offset 15m)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.peer }} is behind {{ $labels.instance }}. Check the link's speed."

      # A node that has never met another may be meant to run alone.
      - alert: KernelmeshIsolated
        expr: kernelmesh_peers_connected == 0 and kernelmesh_origins > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost all its links. Run `kernelmesh status` on it."

      # A field's series begins at its first rejection, which increase() alone would miss.
      - alert: KernelmeshInputRejected
        expr: |
          increase(kernelmesh_rejected_samples_total[15m]) > 0
          or (kernelmesh_rejected_samples_total > 0 unless kernelmesh_rejected_samples_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is rejecting samples. Its log says why."

      # Every member reports on every origin, so the reports are merged into one alert.
      - alert: KernelmeshSuspectSensor
        expr: max by (job, origin) (kernelmesh_origin_suspect) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The sensor of {{ $labels.origin }} looks broken. Repair or retire it."

      - alert: KernelmeshCertificateExpiring
        expr: kernelmesh_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} needs `kernelmesh enroll --renew` within 30 days."

      - alert: KernelmeshMqttDown
        expr: kernelmesh_mqtt_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its MQTT broker. Its log says why."
