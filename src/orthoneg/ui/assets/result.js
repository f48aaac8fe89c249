// Brings progress and results into view, keeps the result in the address, and reports a choice from a sweep.
const status = document.querySelector("#status");
const name = () => element.querySelector("section")?.dataset.name;

function reveal() {
  const { top } = status.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) status.scrollIntoView({ block: "start" });
}

let working = false;
new MutationObserver(() => {
  const before = working;
  working = status.querySelector(".working") !== null;
  if (working && !before) reveal();
}).observe(status, { childList: true, subtree: true });

watch("value", () => {
  const address = new URL(location);
  address.searchParams.set("result", name());
  history.replaceState(null, "", address);
  reveal();
});

element.addEventListener("click", ({ target }) => {
  if (target.dataset.strength) trigger("select", { result: name(), strength: target.dataset.strength });
});
