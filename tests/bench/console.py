"""The console on a real cluster: each view's first drawing, and repairs while many consoles are open."""
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from browser import Tab, chromium
from crowd import STREAM, Caller, running
from repairs import repairs
from rig import RSM, SHARED, bring_up, topogen
from served import Served, serve
from simlab import Lab, peak_mib, resident_mib
from tables import duration, is_quick, row, table

# The situations take turns so many times, since the speed of a shared machine drifts.
ROUNDS = 3
FLOODERS = 8
# The page counts as drawn at the first frame after its last reply, once no other request has followed for 200 ms.
WATCH = """
window.firstView = new Promise((resolve) => {
  let pending = 0, timer = 0;
  const report = (ms) => {
    const entries = [...performance.getEntriesByType("navigation"), ...performance.getEntriesByType("resource")];
    const sum = (field) => entries.reduce((total, entry) => total + entry[field], 0);
    const paths = entries.map((entry) => entry.name.slice(location.origin.length));
    resolve({ms, wire: sum("transferSize"), unpacked: sum("decodedBodySize"), paths});
  };
  const settle = () => requestAnimationFrame(() => setTimeout(() => {
    const ms = performance.now();
    clearTimeout(timer);
    if (pending) return;
    if (document.querySelector(".view h1")) timer = setTimeout(() => report(ms), 200);
    else settle();
  }));
  for (const [owner, name] of [[window, "fetch"], [Response.prototype, "json"], [Response.prototype, "text"]]) {
    const original = owner[name];
    owner[name] = function (...given) {
      pending++;
      clearTimeout(timer);
      return original.apply(this ?? window, given).finally(() => --pending || settle());
    };
  }
});
"""


def draw_views(api: Served, views: list[str], runs: int) -> dict[str, list[str]]:
    """Prints the time and the bytes of each view, and gives what each asks of the API whenever something changes."""
    asked = {}
    with chromium() as browser:
        for view in views:
            drawn = []
            for _ in range(runs):
                # The daemon remembers a reply for 5 s.
                time.sleep(5 if runs > 1 else 0)
                tab = Tab(browser, api.url)
                tab.context.add_init_script(WATCH)
                drawn.append(tab.open(f"#/{view}", api.tokens["viewer"]).evaluate("window.firstView"))
                tab.context.close()
                if tab.complaints:
                    raise RuntimeError(f"the view {view} has failed: {tab.complaints}")
            first = drawn[0]
            paths = {path for path in first["paths"] if path.startswith("/api/")}
            asked[view] = sorted(path for path in paths if not path.startswith((STREAM, "/api/v1/whoami")))
            row(view.partition("?")[0], duration(statistics.median(run["ms"] for run in drawn) / 1000),
                f"{first['wire'] / 1000:,.0f} kB", f"{first['unpacked'] / 1000:,.0f} kB", len(asked[view]))
    return asked


def time_repairs(lab: Lab, manager: subprocess.Popen[bytes], api: Served, cable: tuple[str, int],
                 asked: list[list[str]], consoles: int, rounds: int, cuts: int) -> None:
    servers = [server["name"] for server in api.get("/api/v1/servers")["servers"] if server["name"]]
    api.rsmctl(f"partitions add bench {servers[-2]}")
    viewers = Caller(api.url, api.tokens["viewer"])
    tenant = Caller(api.url, api.tokens["tenants"])
    rude = Caller(api.url, api.rsmctl("token create rude --role viewer")["token"])
    usual: list[Callable[[], None]] = [partial(viewers.console, asked[at % len(asked)]) for at in range(consoles)]
    usual.append(partial(tenant.change, servers[-1]))
    unusual: list[Callable[[], None]] = [partial(rude.flood, 500 * at) for at in range(FLOODERS)]
    unusual += [partial(rude.stall, path) for path in (STREAM, "/api/v1/ports?limit=5000", "/api/v1/topology")]
    situations = {"Quiet": [], f"{consoles} consoles and changes": usual, "Also a flood and stalls": usual + unusual}

    times: dict[str, list[float]] = {name: [] for name in situations}
    answered = dict.fromkeys(situations, 0)
    memory: dict[str, tuple[str, str]] = {}
    for _ in range(rounds):
        for name, clients in situations.items():
            before = viewers.tally.answered.value
            with running(clients):
                time.sleep(2)
                times[name] += repairs(lab, *cable, cuts)
                memory.setdefault(name, (f"{int(resident_mib(manager))} MiB", f"{peak_mib(manager)} MiB"))
            answered[name] += viewers.tally.answered.value - before
    table("Repairs with consoles open", f"On ibsim, from each of {rounds * cuts} cuts of a cable to the last Set of a "
          f"forwarding table. The situations take {rounds} turns each. So many browsers would measure the browser, so "
          "the consoles are light clients, spread over the views above. Each follows the stream and replays the "
          "requests that Chromium made for its view, at the console's pace. It repeats them all after any change, "
          "where a page repeats only those that the change concerns. One client edits a partition each second. The "
          f"flood is {FLOODERS} connections that ask for long pages without a pause, and three more read nothing. The "
          "clients run at the lowest priority. The memory is that at the end of the first turn.",
          "Situation", "Median", "Slowest", "Median over quiet", "Replies to consoles", "Resident", "Peak")
    quiet = statistics.median(times["Quiet"])
    for name, taken in times.items():
        median = statistics.median(taken)
        row(name, duration(median), duration(max(taken)), f"{median / quiet:.2f}", answered[name], *memory[name])
    print(f"\nThe client made {tenant.tally.answered.value:,} edits, and the flood got "
          f"{rude.tally.answered.value:,} replies.\n")
    if viewers.tally.failed.value or tenant.tally.failed.value or not all(list(answered.values())[1:]):
        raise RuntimeError(f"{viewers.tally.failed.value} requests of consoles and {tenant.tally.failed.value} edits "
                           f"have failed, and the consoles got {answered}")


def an_uplink(api: Served) -> tuple[str, int]:
    """The GUID and the port of a cable that leads up from the leaf with the most hosts."""
    graph = api.get("/api/v1/map")
    ends = [(cable["nodes"][at], cable["ports"][at], graph["nodes"][cable["nodes"][1 - at]]["tier"])
            for cable in graph["cables"] for at in (0, 1)]
    leaf = statistics.mode(node for node, _, far_tier in ends if far_tier == 0)
    return graph["nodes"][leaf]["guid"], max(port for node, port, far_tier in ends if node == leaf and far_tier > 0)


def main() -> None:
    quick = is_quick(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        topology = topogen("fat3 4", Path(folder)) if quick else SHARED / "data/topologies/selene-compute.topo"
        runs, consoles, rounds, cuts = (1, 6, 1, 1) if quick else (3, 50, ROUNDS, 8)
        table("The console's first view", f"`{topology.name}` on ibsim, in a Chromium with an empty cache, over "
              f"loopback. From the address to the first frame after the last reply, as the median of {runs}. The "
              "console opens with the findings.", "View", "Drawn in", "On the wire", "Unpacked", "Requests to the API")
        if not topology.exists():
            return
        with Lab(topology) as lab:
            # Without a file of its own, the manager would write the edits to this machine's /etc.
            policy = Path(folder) / "partitions.conf"
            policy.write_text("Default=0x7fff, ipoib : ALL=full ;\n")
            manager = bring_up(lab, f"{RSM} -F /dev/null -P {policy} -s 0 --http 127.0.0.1:0", limit=600)
            api = serve(lab)
            # A daemon that has run for a while has counters to show.
            api.run("doctor")
            guid, port = an_uplink(api)
            views = ["findings", "ports", f"link?port={guid}/{port}", "servers", "tenants", "managers", "map"]
            asked = draw_views(api, views, runs)
            time_repairs(lab, manager, api, (f"S-{guid[2:]}", port), list(asked.values()), consoles, rounds, cuts)


if __name__ == "__main__":
    main()
