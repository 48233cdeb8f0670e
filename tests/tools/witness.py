"""What the stock tools say of a fabric on ibsim and of its managers."""
import re
from collections import Counter

from routes import Host, Subnet
from simlab import Lab


def stranded(net: Subnet, to: Host) -> set[int]:
    """The switches whose route to a port ends in a black hole or a loop. Each hop is followed once."""
    arrives = {to.switch: net.lft[to.switch].get(to.lid) == to.port}
    for start in net.cables:
        at: int | None = start
        trail = []
        while at is not None and at not in arrives:
            arrives[at] = False
            trail.append(at)
            at = net.cables[at].get(net.lft[at].get(to.lid, 255))
        if at is not None and arrives[at]:
            arrives.update(dict.fromkeys(trail, True))
    return {switch for switch, good in arrives.items() if not good}


def faults(lab: Lab, host: str = "") -> list[str]:
    """Empty if all ports are Active, LIDs are unique, every switch reaches every host, and every host every switch."""
    inactive, net = lab.inactive_ports(host), lab.subnet(host)
    leaves = {h.switch for h in net.hosts}
    others = net.aggregators + [Host(lid, f"{guid:#x}", guid, 0) for guid, lid in net.switch_lid.items()]
    return ([f"{inactive} ports are not Active"] * bool(inactive)
            + [f"{n} ports have LID {lid}" for lid, n in Counter(net.lids).items() if n > 1 or not 0 < lid < 0xC000]
            + [f"not every switch reaches {to.name}" for to in net.hosts if stranded(net, to)]
            + [f"not every host reaches {to.name}" for to in others if stranded(net, to) & leaves])


def role(lab: Lab, host: str) -> str:
    """MASTER, STANDBY, DISCOVER or NOTACT, by sminfo on the manager's own node. Empty if it does not answer."""
    found = re.search(r"SMINFO_(\w+)", lab.run("sminfo -D 0", host).stdout)
    return found[1] if found else ""


def port_info(lab: Lab, address: str, host: str = "") -> dict[str, str]:
    """The fields that `smpquery portinfo ADDRESS` prints. The address is a LID and a port, or `-D 0` for the host's."""
    return dict(re.findall(r"^(\w+):\.*(.*)$", lab.run(f"smpquery portinfo {address}", host).stdout, re.M))


def follows(lab: Lab, host: str, master: str) -> bool:
    """Whether a host's port has been told that the manager is on `master`."""
    return port_info(lab, "-D 0", host)["SMLid"] == port_info(lab, "-D 0", master)["Lid"] != "0"
