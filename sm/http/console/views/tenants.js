// The partitions, and for one of them its members and its record.

import { address, linkAddress, portId } from "../lib/address.js";
import { ApiError } from "../lib/api.js";
import { at } from "../lib/clock.js";
import { pager, searchBox } from "../lib/controls.js";
import { h, update } from "../lib/dom.js";
import { capital, count, number, portLabel, UNKNOWN } from "../lib/format.js";
import { table } from "../lib/table.js";
import { button, card, empty, failure, mark, muted, notice, pageHead, portLinks } from "../lib/widgets.js";
import { openAdd, openCreate, openDelete, openMove, openRemove, someOf, transition } from "./tenants/edits.js";
import { editName, groupBy, serverName } from "./tenants/members.js";

/** @typedef {import("../lib/view.js").View} View */

const PARTITIONS_PER_PAGE = 100;
const MOST_SERVERS = 100;
const MOST_CHANGES = 20;
const DEFAULT_PKEY = 0x7fff;

const WAYS = new Map([
  ["first", "The first policy on record"],
  ["reload", "A changed file, reloaded"],
  ["signal", "A changed file, reloaded by SIGHUP"],
  ["start", "A changed file, read at the start"],
  ["merge", "A merge of changes that were made apart"],
  ["upgrade", "The policy of the master that was upgraded"],
]);

/** @param {View} view */
export function mount(view) {
  const list = h("div");
  const detail = h("div", { class: "stack" });
  const create = view.may("tenants") && button("New tenant…", () => openCreate(view), "primary");
  const memberSearch = searchBox(view, "member", "Find a member");
  view.root.append(
    pageHead("Tenants", searchBox(view, "name", "A tenant's name or P_Key", "enter"), memberSearch, create),
    h("div", { class: "columns list-first" }, list, detail),
  );

  /** @type {string[]} */
  let names = [];
  view.live(async () => {
    const after = view.param("after");
    /** @type {Api.Partitions} */
    const page = await view.get("/partitions", { members: false, after, limit: PARTITIONS_PER_PAGE });
    names = page.partitions.map((partition) => partition.name);
    /** @type {Api.Partitions} */
    const defaults = await view.get("/partitions", { members: false, name: "0x7fff" });
    update(list, listCard(view, page, after, defaults.partitions[0]));
  }, ["partitions", "fabric"]);
  view.live(async () => {
    memberSearch.hidden = !view.param("name");
    update(detail, await detailCards(view, () => names));
  }, ["partitions", "fabric"]);
}

/** @param {Api.Partition} partition */
function holding({ member_count: members, held_count: held }) {
  if (members === 0) {
    return muted(UNKNOWN);
  }
  return held === members ? mark("ok", "All") : mark("warning", `${number(held)} of ${number(members)}`);
}

/**
 * @param {View} view
 * @param {Api.Partitions} page
 * @param {string} after
 * @param {Api.Partition | undefined} defaultPartition The default partition, which may be on another page.
 */
function listCard(view, page, after, defaultPartition) {
  /** @param {Api.Partition} partition */
  const link = ({ name, exclusive }) => [
    h(
      "a",
      {
        class: "name strong",
        href: view.addressWith({ name, member: null }),
        "aria-current": name === view.param("name"),
      },
      name,
    ),
    exclusive && h("span", { class: "tag" }, "exclusive"),
  ];
  /** @type {import("../lib/table.js").Column<Api.Partition>[]} */
  const columns = [
    { title: "Name", cell: link },
    { title: "P_Key", cell: (partition) => h("code", null, partition.pkey) },
    { title: "Ports", class: "number", cell: (partition) => number(partition.member_count) },
    { title: "Hold the key", cell: holding },
  ];
  const isOpen = defaultPartition !== undefined && defaultPartition.full_host_count > 0;
  return card(
    count(page.total, "partition"),
    null,
    isOpen &&
      page.total > 1 &&
      notice(
        "warning",
        `Tenants are not kept apart: ${count(defaultPartition.full_host_count, "port")} can reach every host through the default partition. `,
        "Make its members limited in the partition file.",
      ),
    page.strays.map((stray) =>
      notice("warning", `Ports hold ${stray.pkey}, which the policy does not give them: `, portLinks(stray.ports, 4)),
    ),
    page.unconfirmed.length > 0 &&
      notice(
        "warning",
        "These ports' P_Keys are not confirmed. They may lack a key, or still hold one that was taken away: ",
        portLinks(page.unconfirmed, 4),
      ),
    table("Partitions", columns, page.partitions, (partition) => partition.pkey),
    pager(view, after, page, page.partitions.length),
    h("p", { class: "card-foot" }, "A tenant is any partition but the default one."),
  );
}

/**
 * @param {View} view
 * @param {() => string[]} names
 */
async function detailCards(view, names) {
  const name = view.param("name");
  const readRecord = async () =>
    recordCard(await view.get("/partitions/history", { about: name, limit: MOST_CHANGES }), name);
  if (!name) {
    return readRecord();
  }
  /** @param {unknown} error */
  const unknown = (error) => {
    if (error instanceof ApiError && error.status === 404) {
      return error;
    }
    throw error;
  };
  /** @type {[Api.Partitions | ApiError, HTMLElement | ApiError]} */
  const [found, record] = await Promise.all([
    view.get("/partitions", { name }).catch(unknown),
    readRecord().catch(unknown),
  ]);
  return [
    found instanceof ApiError ? card(name, null, failure(found)) : membersCard(view, found.partitions[0], names),
    !(record instanceof ApiError) && record,
  ];
}

/**
 * @param {View} view
 * @param {Api.Partition} partition
 * @param {() => string[]} names
 */
function membersCard(view, partition, names) {
  const { name } = partition;
  const mayEdit = view.may("tenants");
  const isTenant = Number(partition.pkey) !== DEFAULT_PKEY;
  const move = (/** @type {string} */ who) =>
    openMove(
      view,
      name,
      who,
      names().filter((other) => other !== name),
    );
  const hosts = partition.members.filter((member) => !member.infrastructure);
  const wanted = view.param("member").toLowerCase();
  const matches = (/** @type {Api.Member} */ member) =>
    `${portLabel(member)} ${member.port_guid}`.toLowerCase().includes(wanted);
  const servers = groupBy(hosts, serverName).filter(([, members]) => members.some(matches));

  /** @type {import("../lib/table.js").Column<[string, Api.Member[]]>[]} */
  const columns = [
    {
      title: "Server",
      cell: ([server, members]) =>
        h(
          "a",
          { class: "name", href: members.length > 1 ? address("servers", { q: server }) : linkAddress(members[0]) },
          server,
        ),
    },
    { title: "Ports", class: "number", cell: ([, members]) => members.length },
    {
      title: "Membership",
      class: "wide",
      cell: ([, members]) => capital([...new Set(members.map((member) => member.membership))].join(" and ")),
    },
    {
      title: "Key",
      cell: ([, members]) =>
        members.every((member) => member.held) ? mark("ok", "Held") : mark("warning", "Not confirmed"),
    },
  ];
  if (mayEdit && isTenant) {
    const actions = (/** @type {[string, Api.Member[]]} */ [server, members]) => [
      h(
        "button",
        { type: "button", "aria-label": `Move ${server}`, onclick: () => move(editName(server, members)) },
        "Move…",
      ),
      " ",
      h(
        "button",
        {
          type: "button",
          "aria-label": `Remove ${server}`,
          onclick: () => openRemove(view, name, editName(server, members)),
        },
        "Remove…",
      ),
    ];
    columns.push({ title: "", class: "number", cell: actions });
  }
  const inside = partition.members.length - hosts.length;
  const unlisted = partition.member_count - partition.members.length;
  const summary = [
    `P_Key ${partition.pkey}, SL ${partition.sl}, ${partition.ipoib ? `IPoIB with an MTU of ${partition.mtu ?? UNKNOWN}` : "no IPoIB"}. `,
    inside > 0 && `Also members: ${count(inside, "port")} of switches. `,
    servers.length > MOST_SERVERS &&
      `The first ${MOST_SERVERS} of ${number(servers.length)} servers are shown; search for another. `,
    unlisted > 0 && `The daemon left out ${count(unlisted, "member")}.`,
  ];
  return card(
    name,
    mayEdit && [
      button("Add…", () => openAdd(view, name)),
      isTenant && [
        button("Move…", () => move("")),
        button("Remove…", () => openRemove(view, name, "")),
        button("Delete tenant…", () => openDelete(view, name)),
      ],
    ],
    partition.absent.length > 0 && notice("note", `Members that are not on the fabric: ${someOf(partition.absent)}`),
    servers.length > 0
      ? table("Members", columns, servers.slice(0, MOST_SERVERS), ([, members]) => portId(members[0]))
      : empty(wanted ? "No member matches." : "No server on the fabric is a member."),
    h("p", { class: "card-foot" }, summary),
  );
}

/**
 * @param {{changes: Api.PolicyChange[], next: string | null}} record
 * @param {string} name
 */
function recordCard({ changes, next }, name) {
  const items = changes.toReversed().map((change) => {
    const effects = change.partitions.slice(0, 8).map((partition) => {
      const members = groupBy(partition.members, transition).map(
        ([what, group]) => `${what} ${count(group.length, "member")}`,
      );
      const parts = [partition.change !== "changed" && partition.change, ...partition.details, ...members].filter(
        Boolean,
      );
      return h("p", { class: "muted" }, `${partition.name}: ${parts.join("; ") || "changed"}`);
    });
    const more = change.partitions.length - effects.length;
    const what = change.command ? h("code", null, change.command) : (WAYS.get(change.way) ?? "A change");
    return h(
      "li",
      { class: "event", "data-key": change.number },
      muted(`#${change.number}`),
      h(
        "div",
        null,
        h("p", null, what, change.user && muted(` by ${change.user}`)),
        effects,
        more > 0 && muted(`and ${count(more, "more partition")}`),
        change.conflicts.map((conflict) => notice("warning", conflict)),
      ),
      at(change.time),
    );
  });
  return card(
    name ? "History" : "History of all partitions",
    next && `The latest ${MOST_CHANGES}`,
    items.length > 0 ? h("ol", { class: "records" }, items) : empty("No change is on record."),
  );
}
