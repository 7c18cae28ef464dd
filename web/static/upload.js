// Refuse files that are too large before they are sent, and keep a slow upload from being sent twice.

const form = document.querySelector("form[data-upload-limit]");
const button = form.querySelector("button");
const sending = document.getElementById("sending");
const fields = [...form.querySelectorAll("input[type=file]")];
const limit = Number(form.dataset.uploadLimit);

form.addEventListener("change", () => {
  const size = fields.reduce((sum, field) => sum + (field.files[0]?.size ?? 0), 0);
  fields[0].setCustomValidity(size > limit ? `The files are past the limit of ${limit / 2 ** 30} GiB.` : "");
});

function setBusy(busy) {
  button.disabled = busy;
  sending.textContent = busy ? "Uploading…" : "";
}

form.addEventListener("submit", () => setBusy(true));
window.addEventListener("pageshow", () => setBusy(false)); // after the Back button
