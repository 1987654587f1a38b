// SPDX-License-Identifier: GPL-2.0
// See measured.h.
const nameThread = (name) => require("fs").writeFileSync("/proc/thread-self/comm", name);

function leaf(x) {
  for (let i = 0; i < 20000; i++) x = (x * 31 + i) | 0;
  return x;
}

function middle(x) {
  return leaf(x) + 1;
}

function outer() {
  let x = 0;
  nameThread("measured");
  for (let i = 0; i < 3000; i++) x = middle(x);
  nameThread("done");
}

outer();
