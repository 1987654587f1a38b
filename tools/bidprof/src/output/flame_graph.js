// SPDX-License-Identifier: GPL-2.0

"use strict";

const NARROWEST_LABEL_PERCENT = 1.5;

const [details, matched, reset, search] = ["details", "matched", "reset", "search"].map((id) =>
  document.getElementById(id),
);

// In the order of their start, each before those above it.
const frames = Array.from(document.querySelectorAll(".frame"), (element) => {
  const start = Number(element.dataset.start);
  return {
    element,
    start,
    end: start + Number(element.dataset.samples),
    y: Number(element.getAttribute("y")),
    name: element.querySelector("text").textContent.toLowerCase(),
  };
});
const root = frames[0];

function zoom(focus) {
  const percent = (samples) => (100 * samples) / Math.max(focus.end - focus.start, 1);
  for (const { element, start, end, y } of frames) {
    const from = Math.max(start, focus.start);
    const width = percent(Math.min(end, focus.end) - from);
    element.classList.toggle("hidden", width <= 0);
    if (width > 0) {
      element.setAttribute("x", `${percent(from - focus.start)}%`);
      element.setAttribute("width", `${width}%`);
      element.classList.toggle("ancestor", y > focus.y);
      element.classList.toggle("narrow", width < NARROWEST_LABEL_PERCENT);
    }
  }
  reset.classList.toggle("hidden", focus === root);
}

function highlight() {
  const wanted = search.value.toLowerCase();
  let samples = 0;
  let countedTo = 0;
  for (const frame of frames.slice(1)) {
    const matches = wanted !== "" && frame.name.includes(wanted);
    frame.element.classList.toggle("match", matches);
    if (matches && frame.end > countedTo) {
      samples += frame.end - frame.start;
      countedTo = frame.end;
    }
  }
  const share = (100 * samples) / Math.max(root.end, 1);
  matched.textContent = wanted === "" ? "" : `Matched: ${share.toFixed(1)}%`;
}

for (const frame of frames) {
  frame.element.addEventListener("click", () => zoom(frame));
  frame.element.addEventListener("mouseover", () => {
    details.textContent = frame.element.querySelector("title").textContent;
  });
}
reset.addEventListener("click", () => zoom(root));
search.addEventListener("input", highlight);
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    search.value = "";
    highlight();
    zoom(root);
  } else if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});
