// Shows on a node what the latest sampler did with its negative.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";

const HEIGHT = 100;

function boxOf(node) {
  const known = node.widgets?.find((widget) => widget.name === "report");
  if (known) return known.element;
  const box = document.createElement("div");
  box.className = "orthoneg-report";
  box.role = "status";
  box.style.cssText = "font-size: 12px; white-space: pre-wrap; overflow: auto; color: var(--input-text)";
  const sizes = { getMinHeight: () => HEIGHT, getMaxHeight: () => HEIGHT };
  node.addDOMWidget("report", "orthoneg_report", box, { serialize: false, ...sizes }).serialize = false;
  node.setSize([node.size[0], Math.max(node.size[1], node.computeSize()[1])]);
  return box;
}

api.addEventListener("orthoneg.report", ({ detail }) => {
  // Inside subgraphs, an id is a path such as "12:5".
  let graph = app.rootGraph ?? app.graph;
  let node;
  for (const id of String(detail.node).split(":")) {
    node = graph?.getNodeById(id);
    graph = node?.subgraph;
  }
  // Another workflow's tab may be open by now.
  if (/^Ortho/.test(node?.type)) boxOf(node).textContent = detail.text;
});
