// Replaces the parts of the page that are marked `data-live` whenever the run's files have grown.
async function refresh() {
  const version = await (await fetch("/version")).text();
  if (version === document.body.dataset.version) return;
  const page = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
  const fresh = page.querySelectorAll("[data-live]");
  document.querySelectorAll("[data-live]").forEach((part, place) => fresh[place] && part.replaceWith(fresh[place]));
  document.body.dataset.version = version;
}

async function follow() {
  const began = Date.now();
  if (!document.hidden) await refresh().catch(() => {}); // the server may be restarting
  setTimeout(follow, Math.max(1500, 4 * (Date.now() - began)));
}

if (document.querySelector("[data-live]")) setTimeout(follow, 1000);
