# For `promtool test rules`.
rule_files: [../../configs/rsm-alerts.yml]
tests:
  - name: ten errors a minute are too many at QDR, and not at HDR
    interval: 1m
    input_series:
      - {series: 'infiniband_switch_port_symbol_error_total{guid="0x1",port="1"}', values: 0+10x20}
      - {series: 'infiniband_switch_port_symbol_error_total{guid="0x1",port="2"}', values: 0+10x20}
      - {series: 'infiniband_switch_port_receive_errors_total{guid="0x1",port="1"}', values: 0x20}
      - {series: 'infiniband_switch_port_receive_errors_total{guid="0x1",port="2"}', values: 0x20}
      - {series: 'infiniband_switch_port_rate_bytes_per_second{guid="0x1",port="1"}', values: 4e9x20}
      - {series: 'infiniband_switch_port_rate_bytes_per_second{guid="0x1",port="2"}', values: 25e9x20}
      - {series: 'infiniband_switch_uplink_info{guid="0x1",port="1",switch="leaf",uplink="a",uplink_port="1"}', values: 1x20}
      - {series: 'infiniband_switch_uplink_info{guid="0x1",port="2",switch="leaf",uplink="b",uplink_port="1"}', values: 1x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: InfinibandSwitchPortErrors
        exp_alerts:
          - exp_labels: {severity: warning, guid: "0x1", port: "1", switch: leaf, uplink: a, uplink_port: "1"}
            exp_annotations: {summary: "leaf/1 <-> a/1 has errors."}
  - name: a switch in maintenance raises no alarm
    interval: 1m
    input_series:
      - {series: 'infiniband_switch_port_link_downed_total{guid="0x1",port="1"}', values: 0+1x20}
      - {series: 'infiniband_switch_port_link_downed_total{guid="0x1",port="2"}', values: 0+1x20}
      - {series: 'infiniband_switch_info{guid="0x1",switch="leaf"}', values: 1x20}
      - {series: 'rsm_port_in_maintenance{guid="0x1",port="1"}', values: 1x20}
      - {series: 'rsm_finding_since_seconds{kind="missing_cable",severity="note",subject="spine"}', values: 1x20}
      - {series: 'rsm_finding_since_seconds{kind="slow_link",severity="note",subject="a/1 <-> b/1"}', values: 1x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: InfinibandLinkFlapping
        exp_alerts:
          - exp_labels: {severity: warning, guid: "0x1", port: "2", switch: leaf}
            exp_annotations: {summary: "The link of leaf/2 keeps going down."}
      - {eval_time: 15m, alertname: InfinibandSwitchLost, exp_alerts: []}
      - {eval_time: 15m, alertname: InfinibandCableLost, exp_alerts: []}
      - {eval_time: 15m, alertname: InfinibandSlowLink, exp_alerts: []}
  - name: a switch that two managers miss is one alert, at once and until it is back
    interval: 1m
    input_series:
      - series: 'rsm_finding_since_seconds{instance="a",kind="missing_cable",severity="error",subject="leaf"}'
        values: _ _ 9x3 stale
      - series: 'rsm_finding_since_seconds{instance="b",kind="missing_cable",severity="error",subject="leaf"}'
        values: _ _ 9x3 stale
      - {series: 'rsm_findings{instance="a",kind="missing_cable",severity="error"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 1m, alertname: InfinibandSwitchLost, exp_alerts: []}
      - eval_time: 2m
        alertname: InfinibandSwitchLost
        exp_alerts:
          - exp_labels: {severity: critical, subject: leaf}
            exp_annotations: {summary: "The switch leaf is missing. rsmctl status names the servers that it cuts off."}
      - {eval_time: 7m, alertname: InfinibandSwitchLost, exp_alerts: []}
      - {eval_time: 15m, alertname: InfinibandFault, exp_alerts: []}
  - name: a lost cable and a slow link are alerts, and a server that boots is none
    interval: 1m
    input_series:
      - {series: 'rsm_finding_since_seconds{kind="missing_cable",severity="warning",subject="a/1 <-> b/1"}', values: 9x20}
      - {series: 'rsm_finding_since_seconds{kind="slow_link",severity="warning",subject="a/2 <-> b/2"}', values: 9x20}
      - series: 'rsm_finding_since_seconds{kind="missing_cable",severity="warning",subject="a/3 <-> node/1"}'
        values: _x6 9x7 stale
      - series: 'rsm_finding_since_seconds{kind="slow_link",severity="warning",subject="a/4 <-> node/1"}'
        values: _x6 9x7 stale
    alert_rule_test:
      - eval_time: 12m
        alertname: InfinibandCableLost
        exp_alerts:
          - exp_labels: {severity: warning, subject: "a/1 <-> b/1"}
            exp_annotations: {summary: "The cable a/1 <-> b/1 is missing."}
      - eval_time: 12m
        alertname: InfinibandSlowLink
        exp_alerts:
          - exp_labels: {severity: warning, subject: "a/2 <-> b/2"}
            exp_annotations: {summary: "The link a/2 <-> b/2 runs below its rate."}
  - name: no standby, findings that are not current, tenants and other errors
    interval: 1m
    input_series:
      - {series: 'rsm_findings{subnet="one",kind="no_standby",severity="note"}', values: 1x20}
      - {series: 'rsm_findings{subnet="two",kind="no_standby",severity="note"}', values: 0x20}
      - {series: 'rsm_findings{subnet="one",kind="left_behind",severity="warning"}', values: 2x20}
      - {series: 'rsm_findings{subnet="one",kind="duplicate_lid",severity="error"}', values: 1x20}
      - {series: 'rsm_findings_current{instance="a"}', values: 0x20}
      - {series: 'rsm_findings_current{instance="b"}', values: 1x20}
    alert_rule_test:
      - eval_time: 12m
        alertname: RsmNoStandby
        exp_alerts:
          - exp_labels: {severity: warning, subnet: one}
            exp_annotations: {summary: "No standby manager would take over if the master stopped."}
      - eval_time: 12m
        alertname: RsmFindingsNotCurrent
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "rsm on a does not know how the fabric stands. rsmctl status says why."}
      - eval_time: 12m
        alertname: RsmTenantFinding
        exp_alerts:
          - exp_labels: {severity: warning, subnet: one, kind: left_behind}
            exp_annotations:
              summary: "The tenants' partitions need attention (left_behind). rsmctl status says what to do."
      - eval_time: 12m
        alertname: InfinibandFault
        exp_alerts:
          - exp_labels: {severity: warning, subnet: one, kind: duplicate_lid}
            exp_annotations: {summary: "The fabric has an error of the kind duplicate_lid. rsmctl status says what to do."}
