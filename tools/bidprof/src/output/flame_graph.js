// SPDX-License-Identifier: GPL-2.0

"use strict";

const NARROWEST_BOX_PERCENT = 0.2;
const NARROWEST_LABEL_PERCENT = 1.5;

const [details, matched, reset, search] = ["details", "matched", "reset", "search"].map((id) =>
  document.getElementById(id),
);

const lines = (id) => document.getElementById(id).textContent.split("\n").slice(0, -1);
const names = lines("names").map((line) => line.split("\t"));

const drawn = Array.from(document.querySelectorAll(".frame"), (element) => {
  const start = Number(element.dataset.start);
  return {
    element,
    start,
    end: start + Number(element.dataset.samples),
    y: Number(element.getAttribute("y")),
    name: element.querySelector("desc, text").textContent,
  };
});
// These get an element once they are wide enough.
const deferred = lines("deferred").map((line) => {
  const [number, y, start, weight, fill, figures] = line.split("|");
  const end = Number(start) + Number(weight);
  const [name, label] = names[number];
  return { start: Number(start), end, y: Number(y), name, label, fill, figures };
});
// In the order of their start, each before those that it calls.
const frames = [...drawn, ...deferred].sort((a, b) => a.start - b.start || a.y - b.y);
const root = frames[0];

function listen(frame) {
  frame.element.addEventListener("click", () => zoom(frame));
  frame.element.addEventListener("mouseover", () => {
    details.textContent = frame.element.querySelector("title").textContent;
  });
}

function draw(frame) {
  const element = root.element.cloneNode(true);
  element.setAttribute("y", frame.y);
  element.querySelector("title").textContent = `${frame.name} ${frame.figures}`;
  element.querySelector("text").textContent = frame.label || frame.name;
  element.querySelector("rect").setAttribute("fill", frame.fill);
  element.classList.toggle("match", frame.matches === true);
  root.element.parentNode.append(element);
  frame.element = element;
  listen(frame);
}

function zoom(focus) {
  const percent = (samples) => (100 * samples) / Math.max(focus.end - focus.start, 1);
  for (const frame of frames) {
    const from = Math.max(frame.start, focus.start);
    const width = frame === root ? 100 : percent(Math.min(frame.end, focus.end) - from);
    const isShown = width >= NARROWEST_BOX_PERCENT;
    if (isShown && !frame.element) {
      draw(frame);
    }
    const { element } = frame;
    element?.classList.toggle("hidden", !isShown);
    if (isShown) {
      element.setAttribute("x", `${percent(from - focus.start)}%`);
      element.setAttribute("width", `${width}%`);
      element.classList.toggle("ancestor", frame.y < focus.y);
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
    frame.matches = wanted !== "" && frame.name.toLowerCase().includes(wanted);
    frame.element?.classList.toggle("match", frame.matches);
    if (frame.matches && frame.end > countedTo) {
      samples += frame.end - frame.start;
      countedTo = frame.end;
    }
  }
  const share = (100 * samples) / Math.max(root.end, 1);
  matched.textContent = wanted === "" ? "" : `Matched: ${share.toFixed(1)}%`;
}

drawn.forEach(listen);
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
