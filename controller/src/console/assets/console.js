// Keeps a page current, says when the controller is lost, and adds conveniences to forms. Every rule is enforced by
// the server. Nothing here turns text into markup, except for parsing the server's own page.

/** How often a page that is not refreshed checks that the controller responds. */
const PING_SECONDS = 5;
const RETRY_SECONDS = 2;
const TIMEOUT_SECONDS = 10;
const SELECTION = 'input[form="selection"]';

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";
root.dataset.times = localStorage.getItem("times") ?? "";

/** The two values of each setting. The first is the one of a pressed button. */
const TOGGLES = { theme: ["dark", "light"], times: ["exact", "relative"] };

/** @param {keyof typeof TOGGLES} setting */
function isOn(setting) {
  const prefersDark = setting === "theme" && matchMedia("(prefers-color-scheme: dark)").matches;
  return root.dataset[setting] ? root.dataset[setting] === TOGGLES[setting][0] : prefersDark;
}

function setUpToggles() {
  for (const setting of /** @type {const} */ (["theme", "times"])) {
    const button = document.querySelector(`[data-toggle="${setting}"]`);
    button?.setAttribute("aria-pressed", String(isOn(setting)));
    button?.addEventListener("click", () => {
      const value = TOGGLES[setting][isOn(setting) ? 1 : 0];
      localStorage.setItem(setting, value);
      root.dataset[setting] = value;
      button.setAttribute("aria-pressed", String(isOn(setting)));
    });
  }
}

/** @param {Node} node */
function identity(node) {
  return node instanceof Element ? `${node.nodeName} ${node.id} ${node.getAttribute("data-key")}` : node.nodeName;
}

/**
 * Makes `shown` equal to `fresh` with few changes, which keeps the focus, the selection and open details.
 * @param {Node} shown
 * @param {Node} fresh
 */
function update(shown, fresh) {
  if (!(shown instanceof Element && fresh instanceof Element)) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  // A form keeps what was typed into it, and the id that makes a second click harmless.
  if (shown instanceof HTMLFormElement) return;
  for (const name of shown.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const wanted = [...fresh.childNodes];
  const identities = new Set(wanted.map(identity));
  for (const child of [...shown.childNodes]) {
    if (!identities.has(identity(child))) child.remove();
  }
  wanted.forEach((child, index) => {
    const current = shown.childNodes[index];
    if (current && identity(current) === identity(child)) update(current, child);
    else shown.insertBefore(child, current ?? null);
  });
  while (shown.childNodes.length > wanted.length) shown.lastChild?.remove();
}

/** @param {string} message Empty while all is well. */
function showConnection(message) {
  const banner = document.getElementById("connection");
  if (banner && banner.textContent !== message) banner.textContent = message;
}

/** @param {HTMLElement} main */
async function refresh(main) {
  // Rows must not move while the reader selects among them.
  const isLive = Boolean(main.dataset.refresh) && !document.querySelector(`${SELECTION}:checked`);
  const response = await fetch(isLive ? location.href : "/ui/ping", {
    signal: AbortSignal.timeout(TIMEOUT_SECONDS * 1000),
  });
  if (response.redirected) {
    // Reloading the response to a form would send that form again.
    if (main.dataset.refresh) location.reload();
    return showConnection("Your session has ended. Open any page to sign in again.");
  }
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("main");
  if (response.status >= 500 || !(isLive ? fresh : response.ok)) throw new Error(response.statusText);
  if (fresh && !document.querySelector(`${SELECTION}:checked`)) {
    update(main, fresh);
    document.title = page.title;
  }
  showConnection("");
}

/**
 * Waits for the time, and then for as long as nobody can see the page.
 * @param {number} seconds
 */
async function pause(seconds) {
  await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** @param {HTMLElement} main */
async function keepCurrent(main) {
  let [lastContact, isLost] = [new Date(), false];
  for (;;) {
    await pause(isLost ? RETRY_SECONDS : Number(main.dataset.refresh ?? PING_SECONDS));
    try {
      await refresh(main);
      [lastContact, isLost] = [new Date(), false];
    } catch {
      isLost = true;
      showConnection(
        `The controller is not responding. This page is from ${lastContact.toISOString().slice(11, 19)} UTC. Trying again…`,
      );
    }
  }
}

/** A link from `lastrites ui` has its code in the fragment. */
function useSignInLink() {
  const form = document.getElementById("sign-in");
  const code = form?.querySelector('input[name="code"]');
  if (form instanceof HTMLFormElement && code instanceof HTMLInputElement && /^#[\w-]{43}$/.test(location.hash)) {
    code.value = location.hash.slice(1);
    history.replaceState(null, "", location.pathname + location.search);
    form.submit();
  }
}

addEventListener("DOMContentLoaded", () => {
  setUpToggles();
  useSignInLink();
  const main = document.getElementById("main");
  if (main) keepCurrent(main);
});

addEventListener("hashchange", useSignInLink);

addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement)) return;
  const { expected, selectAll } = target.dataset;
  if (expected !== undefined) {
    target.setCustomValidity(target.value.trim().replace(/\s+/g, " ") === expected ? "" : `Type ${expected}`);
  }
  if (selectAll !== undefined) {
    for (const box of document.querySelectorAll(SELECTION)) {
      if (box instanceof HTMLInputElement) box.checked = target.checked;
    }
  }
});

addEventListener("click", async (event) => {
  const { target } = event;
  if (!(target instanceof HTMLElement)) return;
  if (target.dataset.back !== undefined && document.referrer.startsWith(location.origin) && history.length > 1) {
    event.preventDefault();
    history.back();
  }
  if (target.dataset.copy) {
    await navigator.clipboard.writeText(document.getElementById(target.dataset.copy)?.textContent ?? "");
    target.textContent = "Copied";
  }
});

// The browser shows only the response to the last click, and only the first contains a new secret.
addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || form.method !== "post") return;
  if (form.ariaBusy) return event.preventDefault();
  form.ariaBusy = "true";
  setTimeout(() => form.removeAttribute("aria-busy"), TIMEOUT_SECONDS * 1000);
});
