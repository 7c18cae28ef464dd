// What the shared macros need. Every page works without it.

const LOCAL_TIME = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "short" }); // reads as ISO 8601
const COPIED_MS = 1500;

export function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time[data-local]")) {
    time.title ||= time.textContent;
    time.textContent = LOCAL_TIME.format(new Date(time.dateTime));
  }
}

async function copy(button) {
  const text = button.previousElementSibling;
  getSelection().selectAllChildren(text);
  // A lab on plain HTTP has no clipboard API.
  if (navigator.clipboard) await navigator.clipboard.writeText(text.textContent);
  else document.execCommand("copy");
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), COPIED_MS);
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-copy]")) copy(target);
  for (const menu of document.querySelectorAll("details.menu[open]")) menu.open = menu.contains(target);
});

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// Arrow keys change a closed list at every step, so the keyboard applies a filter with Enter or the button.
let byKeyboard = false;
document.addEventListener("keydown", () => (byKeyboard = true));
document.addEventListener("pointerdown", () => (byKeyboard = false));
document.addEventListener("change", ({ target }) => {
  if (!byKeyboard && target.matches(".filter-bar :is(select, [type=checkbox])")) target.form.requestSubmit();
});

// A link to share holds only the filters that are set.
document.addEventListener("formdata", ({ target, formData }) => {
  if (!target.matches(".filter-bar")) return;
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
});

showLocalTimes(document);
document.querySelector("[aria-invalid]")?.focus();
