// While <main> has data-live, fetch the page again and bring each data-updates element, which needs an id, up to date.

import { showLocalTimes } from "./controls.js";

const LEAST_PAUSE_MS = 1000;
const PAUSES_PER_ANSWER = 10; // so that open pages never keep a slow server busy

// What is still there stays as it is: open, focused or selected. Children go by their id, or else by their order.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (old.nodeName !== fresh.nodeName || old.nodeType !== Node.ELEMENT_NODE) return fresh;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const named = new Map([...old.children].map((child) => [child.id, child]));
  const unnamed = [...old.childNodes].filter((child) => !child.id);
  const wanted = [...fresh.childNodes].map((child) => {
    const mine = child.id ? named.get(child.id) : unnamed.shift();
    return mine ? update(mine, child) : child;
  });
  for (const child of [...old.childNodes]) if (!wanted.includes(child)) child.remove();
  wanted.forEach((child, index) => {
    if (old.childNodes[index] !== child) old.insertBefore(child, old.childNodes[index] ?? null);
  });
  return old;
}

async function refresh() {
  const response = await fetch(location.href);
  if (response.redirected) location.reload(); // the session has ended, or the page has moved on
  if (!response.ok || response.redirected) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  showLocalTimes(page);
  for (const container of document.querySelectorAll("[data-updates]")) {
    const fresh = page.getElementById(container.id);
    if (fresh) update(container, fresh);
  }
  main.toggleAttribute("data-live", page.querySelector("main[data-live]") !== null);
}

const main = document.querySelector("main");
const offline = document.getElementById("offline");
let pause = LEAST_PAUSE_MS;
while (main.hasAttribute("data-live")) {
  await new Promise((resume) => setTimeout(resume, pause));
  if (document.hidden) continue;
  const start = performance.now();
  offline.hidden = await refresh().then(
    () => true,
    () => false,
  );
  pause = Math.min(Math.max(LEAST_PAUSE_MS, PAUSES_PER_ANSWER * (performance.now() - start)), 10 * LEAST_PAUSE_MS);
}
