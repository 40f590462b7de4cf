"use strict";

// An element with data-load gets its content from that address when it comes into view, or every data-every ms.
async function load(element) {
  try {
    const answer = await fetch(element.dataset.load, { headers: { "X-Part": "1" } });
    const text = await answer.text();
    if (!answer.headers.get("Content-Type").startsWith("text/html")) return warn(element, text);
    if (text !== element.loaded) replace(element, text);
  } catch {
    warn(element, "The board does not answer. Is 'ax board' still running?");
  } finally {
    element.removeAttribute("aria-busy");
  }
}

function replace(element, html) {
  const focused = [...element.querySelectorAll("a")].indexOf(document.activeElement);
  const address = document.activeElement.href;
  const scrolled = [...element.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  element.innerHTML = element.loaded = html;
  element.querySelectorAll(".scroll").forEach((box, place) => (box.scrollLeft = scrolled[place] ?? 0));
  if (focused >= 0) {
    const links = [...element.querySelectorAll("a")];
    [links[focused], ...links].find((link) => link?.href === address)?.focus({ preventScroll: true });
  }
  const graph = element.querySelector(".lineage");
  if (graph) graph.scrollLeft = graph.querySelector("[aria-current]").getBBox().x - graph.clientWidth / 4;
  const onward = element.querySelector("a[data-follow]");
  if (onward) location.replace(onward.href);
}

function warn(element, text) {
  element.replaceChildren(Object.assign(document.createElement("span"), { className: "notice error", textContent: text }));
  element.loaded = null;
}

// It asks sooner at first, since most work is short.
async function poll(element, pause = 50) {
  await new Promise((resolve) => setTimeout(resolve, pause));
  // Redrawing would take away text that is being copied.
  const isSelected = !getSelection().isCollapsed && element.contains(getSelection().anchorNode);
  if (!document.hidden && !isSelected) await load(element);
  poll(element, Math.min(pause * 1.3, element.dataset.every));
}

const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      load(target);
    }
  },
  { rootMargin: "1000px" },
);
for (const element of document.querySelectorAll("[data-load]")) {
  if (element.dataset.every) poll(element);
  else watcher.observe(element);
}

document.addEventListener("keydown", (event) => {
  const { form } = event.target;
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && form) {
    event.preventDefault();
    form.requestSubmit(form.querySelector("button.primary") ?? form.querySelector("button:not([type=button])"));
  } else if (event.key === "/" && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    document.getElementById("go").focus();
  }
});

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// The server refuses too much as well, but a browser may show that as a broken connection.
document.addEventListener("change", ({ target }) => {
  if (!target.files) return;
  const size = [...target.files].reduce((sum, file) => sum + file.size, 0);
  target.setCustomValidity(size > target.form.dataset.limit ? "These files are over the limit. Send fewer at a time." : "");
});
