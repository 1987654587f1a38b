// SPDX-License-Identifier: GPL-2.0
const { inspect } = require("util");

const fibonacci = (n) => (n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2));

function* names(rows) {
  for (const row of rows) yield row.name;
}

async function round() {
  const rows = Array.from({ length: 2000 }, (_, i) => ({ name: `n${(i * 7919) % 1000}`, i }));
  rows.sort((a, b) => a.i % 97 - b.i % 97);
  JSON.parse(JSON.stringify(rows).replace(/n(\d+)7/g, (_, digits) => digits));
  new Set(names(rows));
  inspect(rows.slice(0, 50));
  await fibonacci(22);
}

(async () => {
  for (;;) await round();
})();
