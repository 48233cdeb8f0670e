// The dialogs that change tenants. Each shows a dry run first.

import { ApiError } from "../../lib/api.js";
import { checkField, field, openChange } from "../../lib/change.js";
import { h } from "../../lib/dom.js";
import { count, number, portLabel } from "../../lib/format.js";
import { prose } from "../../lib/records.js";
import { muted, noteList, notice } from "../../lib/widgets.js";
import { groupBy } from "./members.js";

/** @typedef {import("../../lib/view.js").View} View */

const MEMBERS_HINT = "Servers such as gpu[01-16], port GUIDs, or a switch's ports such as leaf01/1-16.";

/** @param {import("../../lib/dom.js").Attributes} [attributes] */
function textBox(attributes = {}) {
  return h("input", {
    type: "text",
    required: true,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    ...attributes,
  });
}

/** @param {HTMLInputElement} box */
function membersOf(box) {
  return box.value
    .split(/\s+/)
    .map((word) => word.replace(/,$/, ""))
    .filter(Boolean);
}

function membershipMenu() {
  return h("select", null, h("option", { value: "full" }, "Full"), h("option", { value: "limited" }, "Limited"));
}

/**
 * The dry run of an edit, and a way to make the edit only if it would still do the same.
 * @param {View} view
 * @param {string} path
 * @param {object} body
 * @returns {Promise<import("../../lib/change.js").Previewed & {edit: Api.Edited}>}
 */
async function previewEdit(view, path, body) {
  /** @type {() => Promise<Api.Edited>} */
  const dryRun = () => view.post(path, { ...body, dry_run: true });
  const effect = (/** @type {Api.Edited} */ edit) => JSON.stringify([edit.partitions, edit.members_omitted]);
  const edit = await dryRun();
  if (edit.partitions.length === 0) {
    return { edit, shown: [notice("note", "This would change nothing."), warnings(edit)], apply: null };
  }
  const apply = async () => {
    if (effect(await dryRun()) !== effect(edit)) {
      const message = "the fabric or the policy has changed since the preview, so nothing was done. Preview it again";
      throw new ApiError(409, { kind: "refused", message });
    }
    /** @type {Api.Edited} */
    const done = await view.post(path, body);
    const surprise =
      effect(done) !== effect(edit) &&
      notice("warning", "Something else changed at the same moment. This is what was done:");
    return [outcome(done), surprise, changes(done), warnings(done)];
  };
  return { edit, shown: [changes(edit), warnings(edit)], apply };
}

/** @param {Api.Edited} done */
function outcome(done) {
  const lacking = done.standbys.filter((standby) => !standby.has_policy);
  return [
    notice(done.held ? "ok" : "warning", prose(done.message)),
    done.unreached.length > 0 &&
      notice("warning", `Away, or not known to hold the new keys: ${someOf(done.unreached)}`),
    lacking.map((standby) =>
      notice("warning", `The manager on ${standby.name} does not have this change: ${standby.reason}`),
    ),
  ];
}

/** @param {string[]} names */
export function someOf(names) {
  const MOST = 24;
  return names.slice(0, MOST).join(", ") + (names.length > MOST ? ` and ${number(names.length - MOST)} more` : "");
}

/** @param {Api.Transition} member */
export function transition({ before, after }) {
  if (!after) {
    return "− loses";
  }
  return before ? `± makes ${after}` : `+ gains as ${after}`;
}

/** @param {Api.Edited} edit */
function changes(edit) {
  const blocks = edit.partitions.map((partition) => {
    const lines = groupBy(partition.members, transition).map(([what, members]) => {
      const names = members.map((member) => member.adapter ?? portLabel(member));
      const all = h("details", null, h("summary", null, someOf(names)), names.join(", "));
      return h(
        "li",
        { class: members[0].after ? "ok" : "error" },
        h("b", null, `${what} ${count(members.length, "port")}: `),
        someOf(names) === names.join(", ") ? someOf(names) : all,
      );
    });
    const details = partition.details.map((detail) => h("li", null, detail));
    return h(
      "div",
      { class: "change" },
      h("h3", null, partition.name, " ", muted(`${partition.pkey}, ${partition.change}`)),
      h("ul", null, details, lines),
    );
  });
  return [
    blocks,
    edit.members_omitted > 0 && notice("warning", `Not listed: ${count(edit.members_omitted, "more port")}.`),
  ];
}

/** @param {Api.Edited} edit */
function warnings(edit) {
  return [
    edit.problems.map((problem) => notice(problem.severity, prose(`${problem.message}. ${problem.action}`))),
    noteList(edit.notes),
  ];
}

/** @param {View} view */
export function openCreate(view) {
  const name = textBox();
  const members = textBox();
  const membership = membershipMenu();
  const pkey = textBox({ required: false, placeholder: "The next free one", pattern: "0x[0-9a-fA-F]{1,4}" });
  const exclusive = h("input", { type: "checkbox" });
  const ipoib = h("input", { type: "checkbox" });
  openChange(view, {
    title: "New tenant",
    verb: "Create",
    fields: [
      field("Name", name),
      field("Members", members, MEMBERS_HINT),
      h("div", { class: "columns even" }, field("Membership", membership), field("P_Key", pkey, "Such as 0x0010.")),
      checkField("Exclusive: its ports can be in no other exclusive tenant", exclusive),
      checkField("With an IPoIB group", ipoib),
    ],
    async preview() {
      const body = {
        name: name.value.trim(),
        members: membersOf(members),
        membership: membership.value,
        pkey: pkey.value || undefined,
        exclusive: exclusive.checked,
        ipoib: ipoib.checked,
      };
      const previewed = await previewEdit(view, "/partitions/add", body);
      // The same request adds to a tenant that exists, which is not what was meant here.
      if (!previewed.edit.partitions.some((partition) => partition.change === "added")) {
        return {
          shown: notice("error", `There is a tenant ${body.name} already. Add members on its page.`),
          apply: null,
        };
      }
      return previewed;
    },
  });
}

/**
 * @param {View} view
 * @param {string} name
 */
export function openAdd(view, name) {
  const members = textBox();
  const membership = membershipMenu();
  openChange(view, {
    title: `Add to ${name}`,
    verb: "Add",
    fields: [field("Members", members, MEMBERS_HINT), field("Membership", membership)],
    preview: () =>
      previewEdit(view, "/partitions/add", { name, members: membersOf(members), membership: membership.value }),
  });
}

/**
 * @param {View} view
 * @param {string} from
 * @param {string} who
 * @param {string[]} others The tenants to suggest.
 */
export function openMove(view, from, who, others) {
  const members = textBox({ value: who });
  const to = textBox({ list: "tenant-names", autofocus: who !== "" });
  openChange(view, {
    title: `Move from ${from}`,
    verb: "Move",
    fields: [
      field("Members", members, MEMBERS_HINT),
      field("To the tenant", to, "No port holds both keys at any moment."),
      h(
        "datalist",
        { id: "tenant-names" },
        others.map((value) => h("option", { value })),
      ),
    ],
    preview: () => previewEdit(view, "/partitions/move", { from, to: to.value.trim(), members: membersOf(members) }),
  });
}

/**
 * @param {View} view
 * @param {string} name
 * @param {string} who
 */
export function openRemove(view, name, who) {
  const members = textBox({ value: who });
  openChange(view, {
    title: `Remove from ${name}`,
    verb: "Remove",
    look: "danger",
    fields: field("Members", members, MEMBERS_HINT),
    preview: () => previewEdit(view, "/partitions/remove", { name, members: membersOf(members) }),
  });
}

/**
 * @param {View} view
 * @param {string} name
 */
export function openDelete(view, name) {
  openChange(view, {
    title: `Delete the tenant ${name}`,
    verb: "Delete",
    look: "danger",
    preview: () => previewEdit(view, "/partitions/delete", { name }),
  });
}
