for (const cell of document.querySelectorAll(".cell")) cell.onclick = () => showTrial(trials[cell.dataset.trial]);

function showTrial(trial) {
  const cameras = Object.entries(trial.videos);
  const players = cameras.filter(([, source]) => source).map(([name, source]) => player(source, name, { autoplay: "" }));
  const missing = cameras.filter(([, source]) => !source).map(([name]) => make("div", { class: "panel faint" }, `${name}: the video is missing`));
  const [first, ...others] = players.map(one => one.video);
  for (const other of others) {
    other.controls = false;
    first.addEventListener("play", () => other.play().catch(() => {}));
    first.addEventListener("pause", () => first.ended || other.pause());
    first.addEventListener("seeked", () => other.currentTime = first.currentTime);
  }
  show(`${trial.policy}: ${trial.task}`,
    make("p", {}, make("span", { class: trial.successes ? "ok" : "failed" }, trial.successes ? "success" : "failure"), ` · layout ${trial.layout} · seed ${trial.seed}`),
    ["instruction", "criterion", "setup"].map(key => trial[key] ? make("p", { class: "faint" }, `${key}: ${trial[key]}`) : null),
    cameras.length ? make("div", { class: "grid", style: "--least: 280px" }, players.map(one => one.figure), missing) : "No video was given for this trial.");
}
