# Scrape the fleet under the job name `kernelmesh`. Test with: promtool test rules alerts_test.yml
#
# Prometheus forgets a sample after 5 minutes. Each rule looks back 35, so that it holds with scrapes
# up to 15 minutes apart, of which one may fail.
groups:
  - name: kernelmesh
    rules:
      - alert: KernelmeshNodeDown
        expr: last_over_time(up{job="kernelmesh"}[35m]) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Check its power, network and log."

      - alert: KernelmeshStorageFailing
        expr: last_over_time(kernelmesh_storage_writable[35m]) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its state. Free space or replace the card."

      - alert: KernelmeshSilenced
        expr: last_over_time(kernelmesh_silenced[35m]) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is retired or a clone. Enroll it under a new name."

      # A node that has never had a label only predicts, and is not stalled.
      - alert: KernelmeshLearningStalled
        expr: |
          (last_over_time(kernelmesh_samples_total[35m]) > 0)
          == last_over_time(kernelmesh_samples_total[35m] offset 1h)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has learned nothing for an hour. Check its labels."

      # A busy link can always be a few updates behind, so only a growing backlog counts.
      - alert: KernelmeshPeerBehind
        expr: |
          min_over_time(kernelmesh_peer_updates_behind[35m])
          > max_over_time(kernelmesh_peer_updates_behind[35m] offset 40m)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.peer }} is behind {{ $labels.instance }}. Check the link's speed."

      # A node that has never met another may be meant to run alone.
      - alert: KernelmeshIsolated
        expr: |
          last_over_time(kernelmesh_peers_connected[35m]) == 0
          and last_over_time(kernelmesh_origins[35m]) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost all its links. Run `kernelmesh status` on it."

      # A field's series begins at its first rejection, which increase() alone would miss. It is new
      # only if the node was being scraped before.
      - alert: KernelmeshInputRejected
        expr: |
          increase(kernelmesh_rejected_samples_total[50m]) > 0
          or (
            last_over_time(kernelmesh_rejected_samples_total[35m]) > 0
            unless last_over_time(kernelmesh_rejected_samples_total[35m] offset 50m)
            and ignoring (field) last_over_time(kernelmesh_rejected_samples_total[35m] offset 50m)
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is rejecting samples. Its log says why."

      # Every member reports on every origin, so the reports are merged into one alert.
      - alert: KernelmeshSuspectSensor
        expr: max by (job, origin) (last_over_time(kernelmesh_origin_suspect[35m])) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The sensor of {{ $labels.origin }} looks broken. Repair or retire it."

      - alert: KernelmeshCertificateExpiring
        expr: |
          last_over_time(kernelmesh_certificate_expiry_timestamp_seconds[35m]) - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} needs `kernelmesh enroll --renew` within 30 days."

      - alert: KernelmeshMqttDown
        expr: last_over_time(kernelmesh_mqtt_connected[35m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its MQTT broker. Its log says why."

      - alert: KernelmeshMqttSilent
        expr: last_over_time(kernelmesh_mqtt_silent_topics[35m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} hears nothing on a topic. Run `kernelmesh status` on it."

      - alert: KernelmeshMqttDropped
        expr: increase(kernelmesh_dropped_total{cause=~"mqtt_.+"}[50m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is dropping MQTT messages. Its log says why."

      # One odd reading is normal, even among the three of a sensor that reports by the hour.
      - alert: KernelmeshInputDoubtful
        expr: |
          increase(kernelmesh_warnings_total{kind=~"out_of_range|stuck|missing"}[3h])
          > ignoring (kind, input) group_left ()
          clamp_min(increase(kernelmesh_predictions_total[3h]) / 5, 1.5)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} warns of {{ $labels.input }} ({{ $labels.kind }}). Check the sensor."

      # One reading in a hundred alarms by chance, so it must last.
      - alert: KernelmeshAlarm
        expr: |
          last_over_time(kernelmesh_alarming_sites[35m]) > 0
          unless ignoring (part) last_over_time(kernelmesh_fleet_event[35m]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} finds {{ $labels.part }} unusual. Check it, or `kernelmesh accept` it."

      - alert: KernelmeshFleetEvent
        expr: max by (job) (last_over_time(kernelmesh_fleet_event[35m])) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Most sites alarm at once. Look for a cause that they share."

      - alert: KernelmeshReferencesDisagree
        expr: max by (job) (last_over_time(kernelmesh_references_disagree[35m])) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The references disagree. `kernelmesh status` names the suspects."

      # The count moves in blocks of labels, which take most of a day at one an hour.
      - alert: KernelmeshLabelsDownweighted
        expr: |
          increase(kernelmesh_downweighted_labels[1d])
          > clamp_min(increase(kernelmesh_samples_total[1d]) / 100, 1.5)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gives many labels little weight. Check its reference."
