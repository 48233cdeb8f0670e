//! What becomes of each key of OpenSM and of NVIDIA's subnet manager.

use self::Form::*;
use crate::options::{
    COMPUTE_FILE, DUMP_FOLDER, ENGINES, IGNORED_FILE, IO_FILE, LOG_FILE, MAX_RATE_CODE, NAMES_FILE, ORDER_FILE,
    PARTITION_FILE, PREFIX_ROUTES_FILE, QOS_POLICY_FILE, ROOTS_FILE, TABLES_FILE, WEIGHTS_FILE,
};
use crate::{congestion, link_rates};

/// How OpenSM writes a value that rsm.toml writes otherwise.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Same,
    Boolean,
    Seconds,
    Milliseconds,
    /// 0 means no limit.
    Window,
    VlCode,
    MtuCode,
    RateCode,
    /// True allows only the rates that were known before 2x links and HDR.
    OriginalRates,
    /// True turns partition enforcement off.
    Unenforced,
    /// The code of a mask of widths or speeds.
    LinkMask(link_rates::Mask),
    Fdr10Code,
    /// 256 bits in hexadecimal, one for each port.
    PortMask,
    /// An SL and its value. The key has a line for each SL.
    BySl,
    DelayTable,
    /// True where it has the bit that has OpenSM dump its tables.
    LogFlags,
}

/// OpenSM's key, its default, its form, and rsm's key.
pub(super) type Applied = (&'static str, &'static str, Form, &'static str);

/// Keys whose default is rsm's too.
pub(super) const APPLIED: &[Applied] = &[
    ("guid", "0", Same, "manager.port"),
    ("sm_priority", "0", Same, "manager.priority"),
    ("master_sm_priority", "0", Same, "manager.master_priority"),
    ("sm_inactive", "FALSE", Boolean, "manager.start_inactive"),
    ("log_max_size", "0", Same, "manager.log_limit_mib"),
    ("accum_log_file", "TRUE", Boolean, "manager.log_append"),
    ("node_name_map_name", "(null)", Same, NAMES_FILE),
    ("lmc", "0", Same, "subnet.lmc"),
    ("lmc_esp0", "FALSE", Boolean, "subnet.lmc_on_switches"),
    ("reassign_lids", "FALSE", Boolean, "subnet.reassign_lids"),
    ("honor_guid2lid_file", "FALSE", Boolean, "subnet.honor_guid2lid"),
    ("max_neighbor_mtu", "0", MtuCode, "subnet.max_mtu"),
    ("sm_sl", "0", Same, "subnet.sm_sl"),
    ("subnet_timeout", "18", Same, "subnet.timeout"),
    ("use_mfttop", "TRUE", Boolean, "subnet.use_mfttop"),
    ("sm_assigned_guid", "0", Same, "subnet.assigned_guid_byte"),
    ("packet_life_time", "0x12", Same, "ports.packet_lifetime"),
    ("head_of_queue_lifetime", "0x12", Same, "ports.hoq_lifetime"),
    ("leaf_head_of_queue_lifetime", "0x10", Same, "ports.leaf_hoq_lifetime"),
    ("vl_stall_count", "7", Same, "ports.vl_stall_count"),
    ("leaf_vl_stall_count", "7", Same, "ports.leaf_vl_stall_count"),
    ("max_op_vls", "5", VlCode, "ports.data_vls"),
    ("local_phy_errors_threshold", "8", Same, "ports.local_phy_errors"),
    ("overrun_errors_threshold", "8", Same, "ports.overrun_errors"),
    ("force_link_width", "255", LinkMask(link_rates::WIDTHS), link_rates::WIDTHS_KEY),
    ("force_link_speed", "15", LinkMask(link_rates::SPEEDS), link_rates::SPEEDS_KEY),
    ("force_link_speed_ext", "31", LinkMask(link_rates::EXTENDED_SPEEDS), link_rates::EXTENDED_SPEEDS_KEY),
    ("fdr10", "1", Fdr10Code, "ports.fdr10"),
    ("congestion_control", "FALSE", Boolean, congestion::ENABLED),
    ("cc_key", "0", Same, "keys.cc_key"),
    ("cc_sw_cong_setting_control_map", "0", Same, congestion::SWITCH_MAP),
    ("cc_sw_cong_setting_victim_mask", "0", PortMask, congestion::VICTIM_PORTS),
    ("cc_sw_cong_setting_credit_mask", "0", PortMask, congestion::CREDIT_PORTS),
    ("cc_sw_cong_setting_threshold", "0", Same, congestion::THRESHOLD),
    ("cc_sw_cong_setting_packet_size", "0", Same, congestion::PACKET_SIZE),
    ("cc_sw_cong_setting_credit_starvation_threshold", "0", Same, congestion::STARVATION_THRESHOLD),
    ("cc_sw_cong_setting_credit_starvation_return_delay", "0:0", Same, congestion::STARVATION_DELAY),
    ("cc_sw_cong_setting_marking_rate", "0", Same, congestion::MARKING_RATE),
    ("cc_ca_cong_setting_port_control", "0", Same, congestion::PORT_CONTROL),
    ("cc_ca_cong_setting_control_map", "0", Same, congestion::CA_MAP),
    ("cc_ca_cong_setting_ccti_timer", "0 0", BySl, congestion::CCTI_TIMER),
    ("cc_ca_cong_setting_ccti_increase", "0 0", BySl, congestion::CCTI_INCREASE),
    ("cc_ca_cong_setting_trigger_threshold", "0 0", BySl, congestion::TRIGGER_THRESHOLD),
    ("cc_ca_cong_setting_ccti_min", "0 0", BySl, congestion::CCTI_MIN),
    ("cc_cct", "(null)", DelayTable, congestion::TABLE),
    ("routing_engine", "(null)", Same, ENGINES),
    ("root_guid_file", "(null)", Same, ROOTS_FILE),
    ("lfts_file", "(null)", Same, TABLES_FILE),
    ("cn_guid_file", "(null)", Same, COMPUTE_FILE),
    ("io_guid_file", "(null)", Same, IO_FILE),
    ("guid_routing_order_file", "(null)", Same, ORDER_FILE),
    ("hop_weights_file", "(null)", Same, WEIGHTS_FILE),
    ("port_prof_ignore_file", "(null)", Same, IGNORED_FILE),
    ("dump_files_dir", "/var/log/", Same, DUMP_FOLDER),
    ("log_flags", "0x03", LogFlags, "dumps.tables"),
    ("sm_key", "1", Same, "keys.sm_key"),
    ("sa_key", "1", Same, "keys.sa_key"),
    ("m_key", "0", Same, "keys.m_key"),
    ("m_key_lease_period", "0", Seconds, "keys.m_key_lease"),
    ("m_key_protection_level", "0", Same, "keys.m_key_protection"),
    ("partition_config_file", "(null)", Same, PARTITION_FILE),
    ("part_enforce", "both", Same, "policy.enforcement"),
    ("no_partition_enforcement", "FALSE", Unenforced, "policy.enforcement"),
    ("allow_both_pkeys", "FALSE", Boolean, "policy.allow_both"),
    ("qos", "FALSE", Boolean, "qos.enabled"),
    ("qos_policy_file", "(null)", Same, QOS_POLICY_FILE),
    ("prefix_routes_file", "(null)", Same, PREFIX_ROUTES_FILE),
    ("max_rate_enum", "63", Same, MAX_RATE_CODE),
    ("use_original_extended_sa_rates_only", "FALSE", OriginalRates, MAX_RATE_CODE),
    ("default_mcg_mtu", "0", MtuCode, "multicast.default_mtu"),
    ("default_mcg_rate", "0", RateCode, "multicast.default_rate"),
    ("override_create_mcg_sl", "0xff", Same, "multicast.sl"),
    ("mcgroup_join_validation", "TRUE", Boolean, "multicast.check_joins"),
    ("ipoib_mcgroup_creation_validation", "TRUE", Boolean, "multicast.check_new_groups"),
];

/// Keys that generated files spell out, and whose default therefore says nothing of what the site wants.
pub(super) const TUNING: &[Applied] = &[
    ("sweep_interval", "10", Seconds, "manager.sweep_interval"),
    ("max_wire_smps", "4", Window, "manager.smps_in_flight"),
    ("transaction_timeout", "200", Milliseconds, "manager.timeout"),
    ("transaction_retries", "3", Same, "manager.retries"),
    ("sminfo_polling_timeout", "10000", Milliseconds, "manager.poll_interval"),
    ("polling_retry_number", "4", Same, "manager.poll_retries"),
    ("log_file", "/var/log/opensm.log", Same, LOG_FILE),
    ("subnet_prefix", "0xfe80000000000000", Same, "subnet.prefix"),
    ("consolidate_ipv6_snm_req", "FALSE", Boolean, "subnet.share_solicited_node_mlid"),
    ("perfmgr", "FALSE", Boolean, "counters.enabled"),
    ("perfmgr_sweep_time_s", "180", Seconds, "counters.interval"),
];

/// What rsm does instead, and the keys that would ask for more. Each has the values that ask for nothing after `=`;
/// `(null)`, `FALSE` and 0 where none is given. A `*` stands for any folder.
pub(super) const UNSUPPORTED: &[(&str, &str)] = &[
    (
        "rsm chooses and balances routes by its own rules; `rsmctl plan` shows them",
        "port_search_ordering_file dimn_ports_file lid_matrix_dump_file ids_guid_file port_shifting
         scatter_ports=0|8 avoid_throttled_links port_profile_switch_nodes pgrp_policy_file topo_policy_file
         rch_policy_file held_back_sw_file pqft_structure mc_primary_root_guid mc_secondary_root_guid mc_roots_file",
    ),
    ("rsm leaves XDR enabled or disabled as it is; set it with ibportstate", "force_link_speed_ext2=0|7"),
    ("rsm has one limit for all ports, `max_op_vls`", "max_op_vls_ca max_op_vls_sw max_op_vls_rtr"),
    (
        "rsm programs the standard congestion control of `congestion_control`, and not NVIDIA's",
        "mlnx_congestion_control=0|1 congestion_control_policy_file",
    ),
    ("rsm does not manage virtual ports, so SR-IOV functions that need them stay down", "virt_enabled=0|1"),
    // NVIDIA's defaults leave these to the routing engine, which has its own warning.
    (
        "rsm routes statically, with no adaptive routing or SHIELD",
        "shield_mode=0|3 ar_sl_mask=0|0xffff adv_routing_engine=(null)|none|auto",
    ),
    ("rsm does not set up SHARP", "sharp_enabled=0|1"),
    (
        "rsm gives paths to routers by `prefix_routes_file`, and does not set up NVIDIA's routers",
        "router_policy_enabled rtr_aguid_enable lids_per_rtr",
    ),
    (
        "rsm protects the subnet with one M_Key, the SM_Key and the SA_Key only",
        "m_key_per_port allowed_sm_guids sa_enhanced_trust_model service_name2key_map_file cc_key_enable=0|1
         vs_key_enable=0|1 n2n_key_enable=0|1",
    ),
    ("rsm separates tenants by partitions only", "tenants_policy_enabled"),
    ("rsm does not check the cabling against a file; `rsmctl doctor --topology` does", "topo_config_enabled"),
    ("rsm has no rate limits or per-device policies", "enhanced_qos_policy_file device_configuration_file"),
    (
        "rsm does not program fast recovery or port health policies",
        "fast_recovery_enabled=0|1 hm_ports_health_policy_file",
    ),
    ("rsm always takes part in the election; --watch stays out of it", "ignore_other_sm"),
    ("rsm always acts on traps", "sweep_on_trap=TRUE"),
    ("rsm never disables a port of its own accord; `rsmctl doctor` names the noisy ones", "babbling_port_policy"),
    ("rsm always provides multicast", "disable_multicast"),
    ("rsm asks clients to register again whenever it lacks their state", "no_clients_rereg"),
    ("rsm gives InfiniHost (Tavor) adapters the MTU that they have; `max_neighbor_mtu` caps all", "enable_quirks"),
    ("rsm keeps its own state, and neither reads nor writes OpenSM's SA dump", "sa_db_file sa_db_dump"),
    ("rsm polls the counters of every port", "perfmgr_ignore_cas"),
    ("rsm loads no plugins; see --metrics and `rsmctl events`", "event_plugin_name plugin_name"),
    (
        "rsm gives the dump files their usual names, in `dump_files_dir`",
        "subnet_lst_file ftree_ca_order_dump_file=(null)|opensm-ftree-ca-order",
    ),
    ("rsm has no console; use rsmctl", "console=off"),
    ("rsm goes into the background only with -B", "daemon"),
    ("rsm never moves a P_Key that is in use, since queue pairs refer to it by its index", "keep_pkey_indexes=TRUE"),
    ("rsm reads the whole fabric when something has changed, and on `rsmctl sweep`", "force_heavy_sweep"),
];

/// Keys that tune OpenSM's own workings, ask for what rsm always does, or refine a feature that another key turns on.
/// A `*` stands for any ending.
pub(super) const NEEDLESS: &str = "
    qos_max_vls qos_ca_max_vls qos_rtr_max_vls qos_sw0_max_vls qos_swe_max_vls
    m_key_lookup max_wire_smps2 max_smps_timeout long_transaction_timeout max_msg_fifo_timeout max_msg_fifo_len
    single_thread console_port force_heavy_sweep_window connect_roots use_ucast_cache
    force_log_flush log_prefix per_module_logging_file syslog_log_flags
    suppress_sl2vl_mad_status_errors max_reverse_hops guid_routing_order_no_scatter
    torus_config do_mesh_analysis exit_on_fatal drop_event_subscriptions use_optimized_slvl
    fsync_high_avail_files perfmgr_redir perfmgr_max_outstanding_queries perfmgr_rm_nodes perfmgr_log_errors
    perfmgr_query_cpi perfmgr_xmit_wait_log perfmgr_xmit_wait_threshold event_db_dump_file event_plugin_options
    lash_start_vl nue_max_num_vls nue_include_switches quasi_ftree_indexing cc_max_outstanding_mads

    suppress_mc_pkey_traps support_mepi_speeds mepi_* enable_queries_during_routing calculate_missing_routes
    max_cas_on_spine find_roots_color_algorithm dfp_* fast_recovery_conf_file
    routing_threads_num max_threads_per_core offsweep_balancing_* updn_lid_tracking_* multicast_optimization
    use_scatter_for_switch_lid sm_db_dump load_inform_info_from_sadb sa_pr_full_world_queries_allowed master_sm_lid
    enable_sm_port_failover drop_subscr_on_report_fail reports max_sa_reports_* sa_etm_* sa_rate_threshold
    sa_check_sgid_spoofing use_optimized_port_mask_slvl validate_smps enable_crashd client_rereg_mode
    enhanced_qos_vport0_unlimit_default_rl ppcc_algo_dir vs_* n2n_* key_mgr_seed hm_* consolidate_ipv4_mask
    max_seq_redisc rereg_on_guid_migr aguid_* sm_assign_guid_func max_alt_dr_path_retries max_topologies_per_sw
    auto_join_hca_wo_topo enable_inc_mc_routing allow_sm_port_reset port_speed_change_action
    port_ext_speed_change_action port_ext_speed2_change_action port_mepi_speed_change_action port_mtu_change_action
    port_vl_change_action port_ame_bit_change_action support_mlnx_enhanced_link mlnx_enhanced_link_enable
    adaptive_timeout_sl_mask virt_max_ports_in_process virt_default_hop_limit virt_dump_file enable_virt_rec_ext
    improved_lmc_path_distribution sweep_every_hup_signal osm_stats_* osm_perflog_dump_limit
    enable_performance_logging rtr_pr_* rtr_selection_* router_policy_file verbose_bypass_policy_file sa_db_dump_file
    enable_subnet_lst dor_hyper_cube_mode additional_* disable_default_gi_support standalone
    activity_report_subjects ar_* enable_ar_by_device_cap pfrn_* smp_threads gmp_threads
    gmp_traps_threads_num max_wire_smps_per_device routing_flags dump_ar cache_ar_group_id
    enable_vl_packing topo_config_file get_mft_tables hbf_* tenants_policy_file cc_key_lease_period cc_key_protect_bit";
