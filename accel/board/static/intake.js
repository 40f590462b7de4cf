"use strict";

document.addEventListener("input", ({ target }) => {
  if (target.name.startsWith("typed.")) target.form.classList.add("unsaved");
});

// Sorting, filtering and paging load the page anew. What is typed goes along, and comes back unsaved.
function keepTyping(event, address) {
  const form = event.target.closest("section").querySelector(".unsaved") ?? document.querySelector(".unsaved");
  if (!form) return;
  event.preventDefault();
  const button = Object.assign(document.createElement("button"), { name: "action", value: "show", formAction: address });
  form.append(button);
  form.requestSubmit(button);
  button.remove();
}

document.addEventListener("click", (event) => {
  if (event.target.matches(".listing th a, .pager a")) keepTyping(event, event.target.href);
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.matches(".filter")) keepTyping(event, `?${new URLSearchParams(new FormData(form))}${form.getAttribute("action")}`);
});
