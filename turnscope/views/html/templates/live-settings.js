// The live page's form. Turnscope chooses its fields, and checks what is sent back.
// A longer text would not fit in a message.
const MAX_TEXT = 100000;
let readers = [];

function drawSettings({ fields, flags }) {
  byId("settings").replaceChildren();
  readers = fields.map(({ key, value, kind, optional, about }) => {
    const label = add(byId("settings"), "label", { class: kind });
    add(label, "b", {}, key);
    const shared = { name: key, maxlength: MAX_TEXT, placeholder: optional ? "none" : "" };
    const input = kind === "textarea" ? add(label, kind, { ...shared, rows: 3 }) : add(label, "input", { ...shared, type: kind, step: "any" });
    add(label, "small", {}, about);
    input[kind === "checkbox" ? "checked" : "value"] = value ?? "";
    const read = () => {
      if (kind === "checkbox") return input.checked;
      if (input.validity.badInput) return "not a number";
      if (input.value === "") return optional ? null : "";
      return kind === "number" ? input.valueAsNumber : input.value;
    };
    const first = read();
    input.oninput = () => label.classList.toggle("changed", read() !== first);
    return () => (read() === first ? [] : [[key, read()]]);
  });
  byId("flags").textContent = flags;
  byId("keep").hidden = !flags;
}

const changedSettings = () => Object.fromEntries(readers.flatMap((read) => read()));
