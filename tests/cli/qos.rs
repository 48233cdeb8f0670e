//! Service levels in `path` and `smquery`, and the verdict on what is lost in the move from OpenSM.

use serde_json::json;

use crate::sandbox::{RSM, Run, Sandbox, items};

fn lustre_on(sl: u8) -> String {
    format!("qos-ulps\n default : 0\n any, service-id 0x10603db : {sl}\nend-qos-ulps\n")
}

#[test]
fn a_path_shows_its_sl_and_the_vl_of_each_hop() {
    let tables = "qos TRUE\nqos_ca_sl2vl 0,1,1,15\nqos_swe_sl2vl 0,2,3\nqos_vlarb_low 0:64,2:192\nqos_high_limit 4\n";
    let sandbox = Sandbox::new().with("opensm.conf", tables).with("qos", &lustre_on(1));
    let sandbox = sandbox.simulate("leaf-spine:4 -F opensm.conf -Y qos");
    let lustre = "path node00000 node00007 --service-id 0x10603db";
    let sl_and_vls = |command: &str| {
        let path = sandbox.json(command);
        json!([path["sl"], items(&path["hops"]).iter().map(|hop| &hop["vl"]).collect::<Vec<_>>()])
    };
    assert_eq!(sl_and_vls("path node00000 node00007"), json!([0, [0, 0, 0, 0]]));
    assert_eq!(sl_and_vls(lustre), json!([1, [1, 2, 2, 2]]));
    sandbox.run(lustre).exits(0).says("1, by line 3 of the QoS policy");
    sandbox.run("smquery sl2vl leaf000/1").exits(0).says("VL  0  2  3  0");
    assert_eq!(sandbox.json("smquery sl2vl node00000")["tables"][0]["vls"][3], 15);
    sandbox.run("smquery vlarb leaf000/1").exits(0).says("high limit 4").says("0:64,2:192");
    assert_eq!(sandbox.json("smquery vlarb node00000")["low"][1], json!({ "vl": 2, "weight": 192 }));

    sandbox.write("qos", &lustre_on(16));
    sandbox.run("reload").exits(1).says("qos:3").says("write a number from 0 to 15");
    assert_eq!(sl_and_vls(lustre)[0], 1);
    sandbox.write("qos", &lustre_on(2));
    sandbox.run("reload --dry-run").exits(0).says("with service ID 0x10603db (line 3): 1 -> 2");
    sandbox.run("reload").exits(0);
    assert_eq!(sl_and_vls(lustre), json!([2, [1, 3, 3, 3]]));
    sandbox.write("qos", &lustre_on(3));
    sandbox.run("reload").exits(0).says("drop SL 3");
    sandbox.run(lustre).exits(1).says("the SA gives this traffic no path, by line 3");
}

#[test]
fn a_host_that_joins_a_partition_gets_the_sl_of_its_group() {
    let policy = "port-groups port-group\nname: g\npartition: storage\nend-port-group end-port-groups\n\
                  qos-levels qos-level\nname: fast\nsl: 4\nend-qos-level end-qos-levels\n\
                  qos-match-rules qos-match-rule\nsource: g\nqos-level-name: fast\nend-qos-match-rule end-qos-match-rules\n";
    let sandbox = Sandbox::new().with("p.conf", "Default=0x7fff, ipoib : ALL=full ;\nstorage=2 : SELF ;\n");
    let sandbox =
        sandbox.with("qos", &format!("{policy}{}", lustre_on(1))).simulate("leaf-spine:4 -Q -Y qos -P p.conf");
    assert_eq!(sandbox.json("path node00003 node00007")["sl"], 0);
    sandbox.run("partitions add storage node00003 --dry-run").exits(0).says("its members' SLs may change");
    sandbox.run("partitions add storage node00003").exits(0);
    assert_eq!(sandbox.json("path node00003 node00007")["sa"]["qos_level"], "fast");
}

#[test]
fn what_is_lost_shows_in_the_check_the_plan_and_the_doctor() {
    let sandbox = Sandbox::new().with("opensm.conf", "sharp_enabled 2\nrouting_engine lash\n");
    let sandbox = sandbox.simulate("leaf-spine:4 -F opensm.conf");
    let verdict = || {
        let check = Run::of(sandbox.program(RSM).args(["--simulate", "--check", "-F", "opensm.conf"])).exits(0);
        check.out.lines().last().unwrap().to_owned()
    };
    let lost = "2 settings do not carry over from OpenSM: sharp_enabled, routing_engine lash";
    assert!(verdict().contains(lost) && !verdict().contains("good"), "{}", verdict());
    sandbox.run("plan").exits(0).says(lost);
    sandbox.run("doctor").exits(1).says(lost);

    sandbox.write("opensm.conf", "sharp_enabled 0\n");
    assert!(verdict().starts_with("The configuration is good"));
    assert_eq!(sandbox.json("reload --dry-run")["lost_settings"], json!([]));
    sandbox.run("reload").exits(0);
    sandbox.run("doctor").exits(0);
}
