# Prometheus alert rules for `rsm --metrics`. Name this file under rule_files in prometheus.yml, and call the scrape
# job `rsm`. With several subnets, give each one's managers a `subnet` label. The rules work on the full and
# the small set of metrics, and under `rsm --watch`.
groups:
  - name: rsm-manager
    rules:
      - alert: RsmDown
        expr: up{job="rsm"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "rsm on {{ $labels.instance }} does not answer."
      - alert: RsmNoMaster
        expr: sum by (subnet) (rsm_state{state="master"} + rsm_other_managers{state="master"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The subnet has no master."
      - alert: RsmTwoMasters
        expr: rsm_state{state="master"} + rsm_other_managers{state="master"} > 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} sees two masters. Give them one SM_Key, or stop one."
      - alert: RsmSubnetNotUp
        expr: rsm_subnet_up == 0 unless on (job, instance) rsm_state{state="standby"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Some ports are not Active and routed. Run rsmctl doctor on {{ $labels.instance }}."
      - alert: RsmConfigurationRefused
        expr: rsm_configuration_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The configuration on {{ $labels.instance }} is not the one in force. Run rsm --check."
      - alert: RsmStateUnsaved
        expr: rsm_state_unsaved == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "rsm on {{ $labels.instance }} cannot write its state."
      - alert: RsmNoStandby
        expr: max by (subnet) (rsm_findings{kind="no_standby"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No standby manager would take over if the master stopped."
      - alert: RsmFindingsNotCurrent
        expr: rsm_findings_current == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "rsm on {{ $labels.instance }} does not know how the fabric stands. rsmctl status says why."
  # A switch in maintenance and its cables give only notes, which none of these rules takes.
  - name: rsm-findings
    rules:
      - alert: InfinibandSwitchLost
        expr: max by (subnet, subject) (rsm_finding_since_seconds{kind="missing_cable", severity="error"})
        labels: {severity: critical}
        annotations:
          summary: "The switch {{ $labels.subject }} is missing. rsmctl status names the servers that it cuts off."
      # These two wait for a server to boot, during which its link is down or slow.
      - alert: InfinibandCableLost
        expr: max by (subnet, subject) (rsm_finding_since_seconds{kind="missing_cable", severity="warning"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The cable {{ $labels.subject }} is missing."
      - alert: InfinibandSlowLink
        expr: max by (subnet, subject) (rsm_finding_since_seconds{kind="slow_link", severity="warning"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The link {{ $labels.subject }} runs below its rate."
      - alert: RsmTenantFinding
        expr: max by (subnet, kind) (rsm_findings{kind=~"new_adapter|left_behind|policy_.*", severity!="note"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The tenants' partitions need attention ({{ $labels.kind }}). rsmctl status says what to do."
      # The errors for which there is no rule of their own.
      - alert: InfinibandFault
        expr: >
          max by (subnet, kind) (rsm_findings{
            severity="error",
            kind!~"missing_cable|link_errors|no_manager|two_masters|not_active|silent_port|failing_node"
          }) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The fabric has an error of the kind {{ $labels.kind }}. rsmctl status says what to do."
  - name: rsm-fabric
    rules:
      # Three errors a minute at 4x QDR, which carries 4e9 bytes a second, and in proportion to the rate.
      - alert: InfinibandSwitchPortErrors
        expr: >
          (
            60 * (rate(infiniband_switch_port_symbol_error_total[5m]) + rate(infiniband_switch_port_receive_errors_total[5m]))
            > 3 * infiniband_switch_port_rate_bytes_per_second / 4e9
          ) * on (job, instance, guid, port) group_left (switch, uplink, uplink_port) infiniband_switch_uplink_info
          unless on (job, instance, guid, port) rsm_port_in_maintenance
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.switch }}/{{ $labels.port }} <-> {{ $labels.uplink }}/{{ $labels.uplink_port }} has errors."
      - alert: InfinibandHcaPortErrors
        expr: >
          (
            60 * (rate(infiniband_hca_port_symbol_error_total[5m]) + rate(infiniband_hca_port_receive_errors_total[5m]))
            > on (job, instance, guid) group_left 3 * infiniband_hca_rate_bytes_per_second / 4e9
          ) * on (job, instance, guid, port) group_left (hca, uplink, uplink_port) infiniband_hca_uplink_info
          unless on (job, instance, guid, port) rsm_port_in_maintenance
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.hca }}/{{ $labels.port }} <-> {{ $labels.uplink }}/{{ $labels.uplink_port }} has errors."
      - alert: InfinibandLinkFlapping
        expr: >
          (increase(infiniband_switch_port_link_downed_total[15m]) > 4)
          * on (job, instance, guid) group_left (switch) infiniband_switch_info
          unless on (job, instance, guid, port) max_over_time(rsm_port_in_maintenance[15m])
        labels: {severity: warning}
        annotations:
          summary: "The link of {{ $labels.switch }}/{{ $labels.port }} keeps going down."
      - alert: InfinibandDiscards
        expr: >
          (rate(infiniband_switch_port_transmit_discards_total[5m]) > 1)
          * on (job, instance, guid, port) group_left (switch, uplink, uplink_port) infiniband_switch_uplink_info
          unless on (job, instance, guid, port) rsm_port_in_maintenance
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.switch }}/{{ $labels.port }} discards packets for {{ $labels.uplink }}."
      - alert: InfinibandDeviceSilent
        expr: infiniband_exporter_collect_timeouts > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.collector }} has stopped giving its counters. rsmctl doctor names it."
