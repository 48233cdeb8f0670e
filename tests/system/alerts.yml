# For `promtool test rules`: ten errors a minute are too many at QDR, and not at HDR.
rule_files: [../../configs/rsm-alerts.yml]
tests:
  - interval: 1m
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
