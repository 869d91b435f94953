const viewer = document.getElementById("viewer");

// Children go in as nodes or as text, never as markup.
function make(tag, attributes = {}, ...children) {
  const drawn = ["svg", "polyline", "line"].includes(tag);
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(2).filter(child => child !== null && child !== undefined && child !== false));
  return node;
}

function player(source, caption, attributes = {}) {
  const video = make("video", { src: source, playsinline: "", controls: "", ...attributes });
  const figure = make("figure", {}, video, make("figcaption", {}, caption));
  video.muted = true;
  video.onerror = () => video.replaceWith(make("div", { class: "panel faint" }, "This video is missing, or cannot be played."));
  return { video, figure };
}

function show(heading, ...content) {
  document.getElementById("heading").textContent = heading;
  document.getElementById("content").replaceChildren(make("div", {}, ...content));
  if (!viewer.open) viewer.showModal();
}

viewer.addEventListener("close", () => viewer.open || document.getElementById("content").replaceChildren());
