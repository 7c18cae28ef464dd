// Send the form whenever it changes, so that the server stores its files, has the model inspected and words the
// command. Without script, the buttons named "update" do the same.

const POLL_MS = 1000;

const form = document.getElementById("submission");
let request = null;
let isStale = false;
let poll;

function say(text) {
  const sending = document.getElementById("sending");
  sending.hidden = !text;
  sending.textContent = text;
}

function chosenFiles(root) {
  return [...root.querySelectorAll("input[type=file]")].flatMap((field) => [...field.files]);
}

function contentOf(region) {
  return [...region.querySelectorAll("input, select")].map((field) => `${field.value} ${field.checked}`).join();
}

function swap(region, fresh) {
  const { id, selectionStart, selectionEnd } = region.contains(document.activeElement) ? document.activeElement : {};
  region.replaceChildren(...fresh.childNodes); // it stays itself, so that a screen reader tells of the change
  region.dataset.region = fresh.dataset.region;
  const field = document.getElementById(id);
  field?.focus();
  if (selectionStart != null) field?.setSelectionRange(selectionStart, selectionEnd);
}

function show(page, sent) {
  for (const [region, content] of sent) {
    const fresh = page.getElementById(region.id);
    if (fresh.dataset.region === region.dataset.region && !chosenFiles(region).length) continue;
    if (contentOf(region) === content) swap(region, fresh);
    else isStale = true; // it was typed in meanwhile
  }
  if (isStale) update();
  else if (page.querySelector("[data-pending]")) poll = setTimeout(update, POLL_MS);
}

function isTooLarge() {
  const limit = Number(form.dataset.uploadLimit);
  const tooLarge = chosenFiles(form).reduce((sum, file) => sum + file.size, 0) > limit;
  say(tooLarge ? `The files are past the limit of ${limit / 2 ** 30} GiB.` : "");
  return tooLarge;
}

function update() {
  clearTimeout(poll);
  isStale = request !== null;
  if (isStale || isTooLarge()) return;
  const sent = [...form.querySelectorAll("[data-region]")].map((region) => [region, contentOf(region)]);
  const body = new FormData(form);
  body.set("update", "");
  request = new XMLHttpRequest(); // fetch() cannot tell how far an upload has come
  request.open("POST", form.getAttribute("action"));
  request.responseType = "document";
  if (chosenFiles(form).length) {
    request.upload.onprogress = ({ loaded, total }) => say(`Uploading… ${Math.floor((100 * loaded) / total)}%`);
  }
  request.onload = request.onerror = ({ target: { response } }) => {
    request = null;
    const isForm = response?.getElementById(form.getAttribute("id"));
    say(isForm ? "" : `The form was not checked. ${response?.querySelector("main p")?.textContent ?? "The server does not answer."}`);
    if (isForm) show(response, sent);
  };
  request.send(body);
}

function setBusy(busy) {
  form.querySelector(".row > button").disabled = busy;
  say(busy ? "Sending…" : "");
}

function takeOver() {
  for (const button of form.querySelectorAll("button[name=update]")) button.remove();
  if (form.querySelector("[data-pending]")) poll = setTimeout(update, POLL_MS);
}

// After the Back button a browser would show the form without its uploads, and without the rows of the model's inputs.
function remember() {
  history.replaceState([...new FormData(form)].filter(([name, value]) => typeof value === "string" && !["csrf_token", "once"].includes(name)), "");
}

async function restore(entries) {
  const body = new URLSearchParams([...entries, ["csrf_token", form.elements.csrf_token.value], ["update", ""]]);
  const answer = await fetch(form.getAttribute("action"), { method: "POST", body });
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html").getElementById("submission");
  if (!fresh) return;
  form.replaceChildren(...fresh.childNodes);
  takeOver();
}

if (form) {
  takeOver();
  form.addEventListener("change", update);
  form.addEventListener("submit", (event) => {
    if (isTooLarge()) return event.preventDefault();
    const picker = document.getElementById("picked-op");
    if (picker && picker.value.trim() !== form.elements.op.value) {
      event.preventDefault(); // the box names another op than this form is for, so show that one
      return picker.form.requestSubmit();
    }
    clearTimeout(poll);
    request?.abort();
    request = null;
    setBusy(true);
    remember();
  });
  window.addEventListener("pageshow", () => setBusy(false)); // after the Back button
  if (history.state && performance.getEntriesByType("navigation")[0]?.type === "back_forward") restore(history.state);
}
