const details = {};
const stored = key => "../" + key;
const received = some => Object.assign(details, some);

const cards = page.cards.map(([task, outcome, reason, chunks, joins, notes], number) => {
  const card = make("button", { class: "card" },
    joins && make("img", { loading: "lazy", src: stored(joins), alt: "" }),
    make("div", {}, task, make("br"), make("small", {}, `#${number} · ${chunks} chunks · `,
      make("span", { class: outcome }, outcome), reason && `: ${reason}`, notes.map(note => ` · ${note}`).join(""))));
  card.onclick = () => openRollout(number);
  return card;
});
document.getElementById("gallery").append(...cards);

const filters = ["task", "outcome"].map((id, column) => {
  const select = document.getElementById(id);
  select.append(...[...new Set(page.cards.map(card => card[column]))].sort().map(value => new Option(value, value)));
  select.onchange = filter;
  return select;
});

function filter() {
  cards.forEach((card, n) => card.hidden = filters.some((select, column) => select.value && select.value !== page.cards[n][column]));
  document.getElementById("count").textContent = `${cards.filter(card => !card.hidden).length} of ${cards.length}`;
}
filter();

function openRollout(number) {
  if (number in details) return showRollout(number, details[number]);
  // A script, since a page that was opened from a folder may not fetch.
  const script = make("script", { src: `${page.folder}/${Math.floor(number / page.perFile)}.js`, charset: "utf-8" });
  script.onload = () => showRollout(number, details[number]);
  script.onerror = () => show(`#${number}`, "Its details are missing. Write the page again with `dreamreel report`.");
  document.head.append(script);
}

function showRollout(number, rollout) {
  const [task, outcome, reason, , stills, notes] = page.cards[number], { entry } = rollout;
  const from = entry.episode === null ? "a start image" : `frame ${entry.start_frame} of real episode ${entry.episode}`;
  const joins = rollout.joins.filter(frame => frame < rollout.frames - 1);
  show(`#${number} ${task}`,
    make("p", { class: "faint" }, make("span", { class: outcome }, outcome), reason && `: ${reason}`,
      notes.map(note => ` · ${note}`).join(""), ` · from ${from} · seed ${entry.seed}`),
    rollout.preview && watch(rollout, joins),
    stills && [make("h3", {}, "Either side of each join"), joinStills(stills, joins)],
    rollout.attempts.length > 0 && [make("h3", {}, "Gates"), gateTable(rollout.attempts), otherAttempts(rollout)]);
}

function watch({ preview, real, entry, frames, curves }, joins) {
  const generated = player(stored(preview), "generated", { autoplay: "", loop: "" });
  const original = real && player(stored(real), "the real episode, from the same frame");
  const slider = make("input", { type: "range", max: frames - 1, value: 0, "aria-label": "frame" });
  const marks = joins.slice(1).map(frame => make("i", { style: `left: ${100 * frame / (frames - 1)}%`, title: `join at frame ${frame}` }));
  const plots = curves.map(curve => plot(curve, joins));
  slider.oninput = () => { generated.video.pause(); generated.video.currentTime = (+slider.value + 0.5) / page.fps; };

  function follow() {
    if (!slider.isConnected) return;
    const frame = Math.min(frames - 1, Math.floor(generated.video.currentTime * page.fps));
    slider.value = frame;
    plots.forEach(one => one.moveTo(frame));
    if (original && original.video.readyState && !original.video.seeking) {
      const other = original.video, at = Math.min(generated.video.currentTime + entry.start_frame / page.fps, other.duration - 0.01);
      const resting = generated.video.paused || at > other.duration - 0.1;
      if (Math.abs(other.currentTime - at) > (resting ? 0.02 : 0.2)) other.currentTime = at;
      if (resting !== other.paused) resting ? other.pause() : other.play().catch(() => {});
    }
    requestAnimationFrame(follow);
  }
  requestAnimationFrame(follow);
  // The browser's own controls would cover these small images.
  for (const one of [generated, original]) if (one) one.video.controls = false;
  const toggle = make("button", { style: "width: 5em" }, "Play");
  toggle.onclick = generated.video.onclick = () => generated.video.paused ? generated.video.play() : generated.video.pause();
  generated.video.onplay = generated.video.onpause = () => toggle.textContent = generated.video.paused ? "Play" : "Pause";
  return [
    make("div", { class: "grid", style: "--least: 420px" }, generated.figure, original && original.figure),
    make("div", { class: "row" }, toggle, make("div", { class: "timeline" }, slider, marks)),
    make("div", { class: "grid", style: "--least: 140px" }, plots.map(one => one.figure)),
  ];
}

function plot({ name, values }, joins) {
  const low = Math.min(...values), span = Math.max(...values) - low || 1;
  const upright = (frame, kind) => make("line", { class: kind, x1: frame, x2: frame, y1: 0, y2: 100 });
  const cursor = upright(0, "cursor"), reading = make("span");
  const points = values.map((value, frame) => `${frame},${95 - 90 * (value - low) / span}`).join(" ");
  const drawing = make("svg", { viewBox: `0 0 ${values.length - 1} 100`, preserveAspectRatio: "none", height: 44, "aria-hidden": true },
    joins.slice(1).map(frame => upright(frame, "join")), make("polyline", { class: "curve", points }), cursor);
  return {
    figure: make("figure", {}, drawing, make("figcaption", {}, name, " ", reading)),
    moveTo(frame) {
      cursor.setAttribute("transform", `translate(${frame})`);
      reading.textContent = values[frame].toFixed(2);
    },
  };
}

// The stills are one tall image: two frames for each join, and then the last frame.
function joinStills(key, joins) {
  const rows = 2 * joins.length + 1, grid = make("div", { class: "grid", style: "--least: 300px" }), image = new Image();
  image.onload = () => grid.append(...joins.map((frame, n) => make("figure", {},
    [2 * n, 2 * n + 1].map(row => make("div", { class: "still", style: `background-image: url(${image.src});
      aspect-ratio: ${image.width * rows / image.height}; background-position: 0 ${100 * row / (rows - 1)}%` })),
    make("figcaption", {}, `frames ${frame} and ${frame + 1}: ${n ? `chunk ${n}` : "the real start"}, then chunk ${n + 1}`))));
  image.src = stored(key);
  return grid;
}

const titleOf = ({ restart, chunk }) => (restart ? `restart ${restart}, ` : "") + (chunk === null ? "labels" : `chunk ${chunk + 1}`);

function gateTable(attempts) {
  const names = [...new Set(attempts.flatMap(attempt => Object.keys(attempt.metrics)))].sort();
  const cell = (value, kind = "") => make("td", { class: kind }, value === undefined ? "" : value.toPrecision(3));
  return make("div", { class: "scroll" }, make("table", {},
    make("thead", {}, make("tr", {}, ["metric", "threshold", ...attempts.map(titleOf)].map(title => make("th", {}, title)))),
    names.map(name => make("tr", {}, make("td", { title: page.gates[name.split("/")[0]] ?? "" }, name), cell(page.thresholds[name], "faint"),
      attempts.map(attempt => cell(attempt.metrics[name], attempt.failedGates.includes(name) ? "failed" : ""))))));
}

function otherAttempts({ attempts, preview }) {
  const others = attempts.filter(attempt => attempt.failedGates.length || !preview);
  const caption = attempt => `${titleOf(attempt)}: ${attempt.failedGates.join(", ") || "accepted"}`;
  return others.length > 0 && make("div", {}, make("h3", {}, preview ? "Rejected attempts" : "Attempts"),
    make("div", { class: "grid", style: "--least: 300px" }, others.map(attempt =>
      attempt.video ? player(stored(attempt.video), caption(attempt), { preload: "metadata" }).figure : make("p", {}, caption(attempt)))));
}
