"""Random QoS policies that OpenSM accepts, over so few numbers that rules overlap and random queries hit them."""
from collections.abc import Sequence
from random import Random

SERVICE_IDS = [22, 23, 0x10000, 0x17530, 0x17531, 0x1FFFF, 0x10603DB, 0x1060CBC, 0x10648CA, 0x1060384, 2**63 + 5]
TCP_PORTS = [0, 900, 987, 3260, 18634, 30000, 30001, 65535]
CLASSES = [0, 1, 2, 7, 8, 9, 4095]
# The partitions that the policies expect, each with two full members or more.
PARTITIONS = {"Default": 0x7FFF, "blue": 0x0002, "green": 0x0101}


def ranges(rng: Random, numbers: Sequence[int]) -> str:
    """Numbers and ranges, some backwards, in any base, and at times over several lines."""
    def item() -> str:
        return "-".join(rng.choice([hex, str])(rng.choice(numbers)) for _ in range(rng.choice([1, 1, 2])))

    return rng.choice([",", ", ", ",\n  "]).join(item() for _ in range(rng.randint(1, 3)))


def pkeys(rng: Random) -> str:
    """OpenSM goes through a range key by key, so these are short."""
    choices = ["2", "0x8002", "0x101", "0x8100-0x8102", "0x7fff", "0xffff", "1-3"]
    return ", ".join(rng.sample(choices, rng.randint(1, 2)))


def guids(rng: Random, ports: Sequence[int]) -> str:
    chosen = rng.sample(ports, rng.randint(1, 5))
    return ", ".join(rng.choice([f"{guid:#x}", f"{guid - 3:#x}-{guid + 9:#x}"]) for guid in chosen)


def block(rng: Random, name: str, needed: list[str], optional: list[str], chance: float) -> str:
    entries = needed + [entry for entry in optional if rng.random() < chance]
    rng.shuffle(entries)
    return "".join(f"{line}\n" for line in [name, *entries, f"end-{name}"])


def port_group(rng: Random, number: int, ports: Sequence[int], names: Sequence[str]) -> str:
    return block(rng, "port-group", [f"name: Group {number}"], [
        "use: some ports, sl: 3",
        f"port-guid: {guids(rng, ports)}",
        f"port-guid: {guids(rng, ports)}",
        f'port-name: "{rng.choice(names)}/P1", "{rng.choice(names)}/p1"',
        f"port-name: {rng.choice(names)}/P1",
        f"pkey: {rng.choice(['2', '0x8101', '1-3'])}",
        f"partition: {rng.choice([*PARTITIONS, 'BLUE'])}",
        f"node-type: {rng.choice(['CA', 'switch', 'ROUTER, SELF', 'Self', 'SWITCH,SELF', 'ALL'])}",
    ], 0.25)


def level(rng: Random, name: str) -> str:
    return block(rng, "qos-level", [f"name: {name}", f"sl: {rng.randrange(16)}"], [
        f"mtu-limit: {rng.randint(1, 5)}",
        f"rate-limit: {rng.randint(2, 22)}",
        f"packet-life: {rng.randrange(64)}",
        f"pkey: {pkeys(rng)}",
        "path-bits: 1, 2-4",
    ], 0.4)


def match_rule(rng: Random, groups: int, levels: int) -> str:
    def some_groups() -> str:
        return ", ".join(f"group {number}" for number in rng.sample(range(groups), rng.randint(1, 2)))

    conditions = [f"source: {some_groups()}", f"destination: {some_groups()}", f"pkey: {pkeys(rng)}",
                  f"service-id: {ranges(rng, SERVICE_IDS)}", f"qos-class: {ranges(rng, CLASSES)}"]
    rng.shuffle(conditions)
    return block(rng, "qos-match-rule", [f"qos-level-name: level-{rng.randrange(levels)}", conditions.pop()],
                 conditions, 0.35)


def ulp(rng: Random, ports: Sequence[int]) -> str:
    traffic = rng.choice([
        "sdp", "rds", "iSER", "ipoib", f"IPoIB, pkey {rng.choice(list(PARTITIONS.values())):#x}",
        f"{rng.choice(['sdp', 'rds', 'iser'])}, port-num {ranges(rng, TCP_PORTS)}",
        f"any, service-id {ranges(rng, SERVICE_IDS)}",
        f"any, pkey {pkeys(rng)}",
        f"srp, target-port-guid {guids(rng, ports)}",
        *(f"any, {ends}-port-guid {guids(rng, ports)}" for ends in ("source", "target", "source-target")),
    ])
    return f"{traffic} : {rng.randrange(16)}  # a remark\n"


def random_policy(rng: Random, ports: Sequence[int], names: Sequence[str]) -> str:
    """`ports` are port GUIDs, and `names` the descriptions of adapters."""
    groups, levels = rng.randint(2, 5), rng.randint(1, 6)
    has_default_level = rng.random() < 0.5
    default_ulp = f"default : {rng.randrange(16)}\n" if not has_default_level or rng.random() < 0.5 else ""
    level_names = [f"Level-{number}" for number in range(levels)] + ["default"] * has_default_level
    sections = {
        "port-groups": [port_group(rng, number, ports, names) for number in range(groups)],
        "qos-levels": [level(rng, name) for name in level_names],
        "qos-match-rules": [match_rule(rng, groups, levels) for _ in range(rng.randrange(7))],
        "qos-ulps": [*(ulp(rng, ports) for _ in range(rng.randint(1, 7))), default_ulp],
    }
    texts = [f"{name}\n{''.join(entries)}end-{name}\n" for name, entries in sections.items()]
    rng.shuffle(texts)
    return "".join(texts)
