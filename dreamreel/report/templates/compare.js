for (const cell of document.querySelectorAll(".cell")) {
  cell.onclick = () => showTrial(trials[cell.dataset.trial]);
}

function showTrial(trial) {
  const outcome = trial.successes
    ? make("span", { class: "ok" }, "success")
    : make("span", { class: "failed" }, "failure");
  const heading = make("p", {}, outcome, ` · layout ${trial.layout} · seed ${trial.seed}`);
  const notes = ["instruction", "criterion", "setup"]
    .filter(column => trial[column])
    .map(column => make("p", { class: "faint" }, `${column}: ${trial[column]}`));
  show(`${trial.policy}: ${trial.task}`, heading, notes, cameraGrid(trial.videos));
}

function cameraGrid(sourcesByCamera) {
  const cameras = Object.entries(sourcesByCamera);
  if (!cameras.length) return "No video was given for this trial.";
  const players = cameras
    .filter(([, source]) => source)
    .map(([name, source]) => player(source, name, { autoplay: "" }));
  const missing = cameras
    .filter(([, source]) => !source)
    .map(([name]) => make("div", { class: "panel faint" }, `${name}: the video is missing`));
  playTogether(players.map(({ video }) => video));
  return make("div", { class: "grid", style: "--least: 280px" }, players.map(({ figure }) => figure), missing);
}

// Only the first video has controls, and the others follow it.
function playTogether([leader, ...followers]) {
  for (const follower of followers) {
    follower.controls = false;
    leader.addEventListener("play", () => follower.play().catch(() => {}));
    leader.addEventListener("pause", () => {
      if (!leader.ended) follower.pause();
    });
    leader.addEventListener("seeked", () => {
      follower.currentTime = leader.currentTime;
    });
  }
}
