# A check without `exp_alerts` expects silence.
rule_files: [alerts.yml]

tests:
  - name: a node is down, and neither a reboot nor another job counts
    interval: 1m
    input_series:
      - {series: 'up{job="kernelmesh", instance="roof"}', values: 1 0x10 1x5}
      - {series: 'up{job="kernelmesh", instance="shed"}', values: 1x6 0x2 1x9}
      - {series: 'up{job="other", instance="roof"}', values: 0x20}
    alert_rule_test:
      - {alertname: KernelmeshNodeDown, eval_time: 5m}
      - alertname: KernelmeshNodeDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, job: kernelmesh, instance: roof}
            exp_annotations:
              summary: roof does not answer. Check its power, network and log.
      - {alertname: KernelmeshNodeDown, eval_time: 13m}

  - name: a disk fails and recovers
    interval: 1m
    input_series:
      - {series: 'kernelmesh_storage_writable{instance="roof"}', values: 1 0x5 1x5}
      - {series: 'kernelmesh_storage_writable{instance="shed"}', values: 1x12}
    alert_rule_test:
      - {alertname: KernelmeshStorageFailing, eval_time: 2m}
      - alertname: KernelmeshStorageFailing
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: roof}
            exp_annotations:
              summary: roof cannot write its state. Free space or replace the card.
      - {alertname: KernelmeshStorageFailing, eval_time: 8m}

  - name: a clone is silenced
    interval: 1m
    input_series:
      - {series: 'kernelmesh_silenced{instance="roof"}', values: 0 0 1 1}
    alert_rule_test:
      - {alertname: KernelmeshSilenced, eval_time: 1m}
      - alertname: KernelmeshSilenced
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: roof}
            exp_annotations:
              summary: roof is retired or a clone. Enroll it under a new name.

  - name: labels stop, while a slow node and one that only predicts are fine
    interval: 1m
    input_series:
      - {series: 'kernelmesh_samples_total{instance="roof"}', values: 0+1x10 10x70 11x10}
      - {series: 'kernelmesh_samples_total{instance="slow"}', values: 1x45 2x45}
      - {series: 'kernelmesh_samples_total{instance="display"}', values: 0x90}
    alert_rule_test:
      - {alertname: KernelmeshLearningStalled, eval_time: 69m}
      - alertname: KernelmeshLearningStalled
        eval_time: 71m
        exp_alerts:
          - exp_labels: {severity: warning, instance: roof}
            exp_annotations:
              summary: roof has learned nothing for an hour. Check its labels.
      - {alertname: KernelmeshLearningStalled, eval_time: 85m}

  - name: a peer falls ever further behind, and one that lags steadily once busy is fine
    interval: 1m
    input_series:
      - {series: 'kernelmesh_peer_updates_behind{instance="roof", peer="shed"}', values: 0x60 1+1x60 0x5}
      - {series: 'kernelmesh_peer_updates_behind{instance="roof", peer="gate"}', values: 0x60 20x66}
    alert_rule_test:
      - {alertname: KernelmeshPeerBehind, eval_time: 104m}
      - alertname: KernelmeshPeerBehind
        eval_time: 107m
        exp_alerts:
          - exp_labels: {severity: warning, instance: roof, peer: shed}
            exp_annotations:
              summary: shed is behind roof. Check the link's speed.
      - {alertname: KernelmeshPeerBehind, eval_time: 123m}

  - name: a member loses its links, and a lone node is fine
    interval: 1m
    input_series:
      - {series: 'kernelmesh_peers_connected{instance="roof"}', values: 2 0x20}
      - {series: 'kernelmesh_origins{instance="roof"}', values: 3x21}
      - {series: 'kernelmesh_peers_connected{instance="alone"}', values: 0x21}
      - {series: 'kernelmesh_origins{instance="alone"}', values: 1x21}
    alert_rule_test:
      - {alertname: KernelmeshIsolated, eval_time: 15m}
      - alertname: KernelmeshIsolated
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, instance: roof}
            exp_annotations:
              summary: roof has lost all its links. Run `kernelmesh status` on it.

  - name: the first rejection of a field is noticed
    interval: 1m
    input_series:
      - {series: 'kernelmesh_rejected_samples_total{instance="roof", field="no2"}', values: _x60 1x60}
      - {series: 'kernelmesh_rejected_samples_total{instance="roof"}', values: 0x120}
    alert_rule_test:
      - {alertname: KernelmeshInputRejected, eval_time: 59m}
      - alertname: KernelmeshInputRejected
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, instance: roof, field: no2}
            exp_annotations:
              summary: roof is rejecting samples. Its log says why.
      - {alertname: KernelmeshInputRejected, eval_time: 112m}

  - name: a later rejection is noticed, and a restart is none
    interval: 1m
    input_series:
      - {series: 'kernelmesh_rejected_samples_total{instance="roof"}', values: 3x60 4x60 0x20}
    alert_rule_test:
      - {alertname: KernelmeshInputRejected, eval_time: 59m}
      - alertname: KernelmeshInputRejected
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: warning, instance: roof}
            exp_annotations:
              summary: roof is rejecting samples. Its log says why.
      - {alertname: KernelmeshInputRejected, eval_time: 125m}

  - name: an old rejection stays old through a failed scrape, and through a long outage
    interval: 1m
    input_series:
      - {series: 'kernelmesh_rejected_samples_total{instance="roof", field="no2"}', values: 3x59 stale 3x59 stale _x100 3x20}
    alert_rule_test:
      - {alertname: KernelmeshInputRejected, eval_time: 75m}
      - {alertname: KernelmeshInputRejected, eval_time: 110m}
      - {alertname: KernelmeshInputRejected, eval_time: 230m}

  - name: two reports of one broken sensor make one alert
    interval: 1m
    input_series:
      - {series: 'kernelmesh_origin_suspect{instance="roof", origin="shed"}', values: 0 1x15}
      - {series: 'kernelmesh_origin_suspect{instance="gate", origin="shed"}', values: 0 1x15}
      - {series: 'kernelmesh_origin_suspect{instance="gate", origin="roof"}', values: 0x16}
    alert_rule_test:
      - {alertname: KernelmeshSuspectSensor, eval_time: 10m}
      - alertname: KernelmeshSuspectSensor
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, origin: shed}
            exp_annotations:
              summary: The sensor of shed looks broken. Repair or retire it.

  - name: a certificate has 30 days and 5 minutes left, and is then renewed
    interval: 1m
    input_series:
      - {series: 'kernelmesh_certificate_expiry_timestamp_seconds{instance="roof"}', values: 2592300x9 99999999x5}
    alert_rule_test:
      - {alertname: KernelmeshCertificateExpiring, eval_time: 4m}
      - alertname: KernelmeshCertificateExpiring
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: roof}
            exp_annotations:
              summary: roof needs `kernelmesh enroll --renew` within 30 days.
      - {alertname: KernelmeshCertificateExpiring, eval_time: 11m}

  - name: the broker stays away, and a short break is fine
    interval: 1m
    input_series:
      - {series: 'kernelmesh_mqtt_connected{instance="roof"}', values: 1 0x10}
      - {series: 'kernelmesh_mqtt_connected{instance="shed"}', values: 1x4 0x3 1x3}
    alert_rule_test:
      - {alertname: KernelmeshMqttDown, eval_time: 5m}
      - alertname: KernelmeshMqttDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: roof}
            exp_annotations:
              summary: roof cannot reach its MQTT broker. Its log says why.

  - name: a topic falls silent, and comes back
    interval: 1m
    input_series:
      - {series: 'kernelmesh_mqtt_silent_topics{instance="roof"}', values: 0 1x10 0x5}
    alert_rule_test:
      - {alertname: KernelmeshMqttSilent, eval_time: 5m}
      - alertname: KernelmeshMqttSilent
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: roof}
            exp_annotations:
              summary: "roof hears nothing on a topic. Run `kernelmesh status` on it."
      - {alertname: KernelmeshMqttSilent, eval_time: 13m}

  - name: messages are dropped, and rejections have their own alert
    interval: 1m
    input_series:
      - {series: 'kernelmesh_dropped_total{instance="roof", cause="mqtt_unreadable"}', values: 0x10 1x70}
      - {series: 'kernelmesh_dropped_total{instance="roof", cause="rejected"}', values: 0+1x80}
    alert_rule_test:
      - {alertname: KernelmeshMqttDropped, eval_time: 9m}
      - alertname: KernelmeshMqttDropped
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: roof, cause: mqtt_unreadable}
            exp_annotations:
              summary: "roof is dropping MQTT messages. Its log says why."
      - {alertname: KernelmeshMqttDropped, eval_time: 63m}

  - name: an input stays out of range, while an odd gap and an untrained model are fine
    interval: 1m
    input_series:
      - {series: 'kernelmesh_predictions_total{instance="roof"}', values: 0+10x600}
      - {series: 'kernelmesh_warnings_total{instance="roof", kind="out_of_range", input="rh"}', values: _x199 10+10x100 1010x300}
      - {series: 'kernelmesh_warnings_total{instance="roof", kind="missing", input="t"}', values: 0+1x600}
      - {series: 'kernelmesh_warnings_total{instance="roof", kind="untrained"}', values: 0+10x600}
    alert_rule_test:
      - {alertname: KernelmeshInputDoubtful, eval_time: 240m}
      - alertname: KernelmeshInputDoubtful
        eval_time: 260m
        exp_alerts:
          - exp_labels: {severity: warning, instance: roof, kind: out_of_range, input: rh}
            exp_annotations:
              summary: "roof warns of rh (out_of_range). Check the sensor."
      - {alertname: KernelmeshInputDoubtful, eval_time: 460m}

  - name: one site keeps alarming, while a passing alarm and part of an event do not count
    interval: 1m
    input_series:
      - {series: 'kernelmesh_alarming_sites{instance="roof", part="flow"}', values: 0 1x10 0x5}
      - {series: 'kernelmesh_alarming_sites{instance="roof", part="heat"}', values: 0x5 1 1 0x9}
      - {series: 'kernelmesh_fleet_event{instance="roof"}', values: 0x17}
      - {series: 'kernelmesh_alarming_sites{instance="shed", part="flow"}', values: 1x17}
      - {series: 'kernelmesh_fleet_event{instance="shed"}', values: 1x17}
    alert_rule_test:
      - {alertname: KernelmeshAlarm, eval_time: 5m}
      - alertname: KernelmeshAlarm
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: roof, part: flow}
            exp_annotations:
              summary: "roof finds flow unusual. Check it, or `kernelmesh accept` it."
      - {alertname: KernelmeshAlarm, eval_time: 13m}

  - name: an event that two members see makes one alert
    interval: 1m
    input_series:
      - {series: 'kernelmesh_fleet_event{instance="roof"}', values: 0 1x10 0x5}
      - {series: 'kernelmesh_fleet_event{instance="shed"}', values: 0 1x10 0x5}
    alert_rule_test:
      - {alertname: KernelmeshFleetEvent, eval_time: 5m}
      - alertname: KernelmeshFleetEvent
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Most sites alarm at once. Look for a cause that they share."
      - {alertname: KernelmeshFleetEvent, eval_time: 13m}

  - name: references disagree until one is mended, and every member sees it
    interval: 1m
    input_series:
      - {series: 'kernelmesh_references_disagree{instance="roof"}', values: 0 1x15 0x5}
      - {series: 'kernelmesh_references_disagree{instance="shed"}', values: 0 1x15 0x5}
    alert_rule_test:
      - {alertname: KernelmeshReferencesDisagree, eval_time: 10m}
      - alertname: KernelmeshReferencesDisagree
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The references disagree. `kernelmesh status` names the suspects."
      - {alertname: KernelmeshReferencesDisagree, eval_time: 18m}

  - name: wild labels keep coming, while one alone and a few among many are fine
    interval: 1m
    input_series:
      - {series: 'kernelmesh_downweighted_labels{instance="roof"}', values: 0x60 0+1x20}
      - {series: 'kernelmesh_samples_total{instance="roof"}', values: 0+1x81}
      - {series: 'kernelmesh_downweighted_labels{instance="slow"}', values: 0x30 1x50}
      - {series: 'kernelmesh_samples_total{instance="slow"}', values: 1x29 2x51}
      - {series: 'kernelmesh_downweighted_labels{instance="busy"}', values: 0+1x81}
      - {series: 'kernelmesh_samples_total{instance="busy"}', values: 0+500x81}
    alert_rule_test:
      - {alertname: KernelmeshLabelsDownweighted, eval_time: 60m}
      - alertname: KernelmeshLabelsDownweighted
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, instance: roof}
            exp_annotations:
              summary: "roof gives many labels little weight. Check its reference."
