// Replaces the parts of the page that are marked `data-live` whenever the run's files have grown.
async function refresh() {
  const version = await (await fetch("/version")).text();
  if (version === document.body.dataset.version) return;
  const page = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
  const shown = (root) => [...root.querySelectorAll("[data-live] details")];
  const open = new Set(shown(document).filter((part) => part.open).map((part) => part.firstElementChild.textContent));
  shown(page).forEach((part) => (part.open ||= open.has(part.firstElementChild.textContent)));
  const fresh = page.querySelectorAll("[data-live]");
  document.querySelectorAll("[data-live]").forEach((part, place) => fresh[place] && part.replaceWith(fresh[place]));
  document.body.dataset.version = page.body.dataset.version;
}

async function follow() {
  const began = Date.now();
  if (!document.hidden) await refresh().catch(() => {}); // the server may be restarting
  setTimeout(follow, document.body.dataset.version === "searching" ? 50 : Math.max(1500, 4 * (Date.now() - began)));
}

if (document.querySelector("[data-live]")) setTimeout(follow, 1000);

// After Back, a form must show the filters of its page, and not those that were chosen in order to leave it.
addEventListener("pageshow", (event) => event.persisted && [...document.forms].forEach((form) => form.reset()));
