// While <main> has data-live, fetch the page again and bring each data-updates element up to date.

const PAUSE_MS = 1000;

// A child with an id never changes, so it stays as it is: open, focused or selected.
function update(container, fresh) {
  const wanted = [...fresh.children].map(
    (child, index) =>
      (child.id && document.getElementById(child.id)) ||
      (child.isEqualNode(container.children[index]) ? container.children[index] : child),
  );
  for (const child of [...container.children]) {
    if (!wanted.includes(child)) child.remove();
  }
  wanted.forEach((child, index) => {
    if (container.children[index] !== child) container.insertBefore(child, container.children[index] ?? null);
  });
}

async function refresh() {
  const response = await fetch(location.href);
  if (response.redirected) location.reload(); // the session has ended
  if (!response.ok || response.redirected) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const container of document.querySelectorAll("[data-updates]")) {
    update(container, page.getElementById(container.id));
  }
  main.toggleAttribute("data-live", page.querySelector("main[data-live]") !== null);
}

const main = document.querySelector("main");
const offline = document.getElementById("offline");
while (main.hasAttribute("data-live")) {
  await new Promise((resume) => setTimeout(resume, PAUSE_MS));
  if (document.hidden) continue;
  offline.hidden = await refresh().then(
    () => true,
    () => false,
  );
}
