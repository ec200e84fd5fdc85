// Runs one command for Graphile Worker, in the database BENCH_DATABASE_URL. Times are in
// microseconds.
//
//   prepare                       creates its tables, and prints the product and its version
//   load COUNT FIRST_DUE SPACING  saves jobs
//   work no-op                    runs jobs until the process is killed, and writes a line
//                                 `ID DUE STARTED` for each to the file BENCH_SAMPLES

import { appendFileSync, readFileSync } from "node:fs";

// Otherwise it logs every job. It reads the variable when it is imported.
process.env.NO_LOG_SUCCESS = "1";
const { makeWorkerUtils, run, runMigrations } = await import("graphile-worker");

const JOBS_PER_INSERT = 5000;
const FLUSH_MILLIS = 100;

// The settings behind the fastest figure in its own docs, https://worker.graphile.org/docs/performance.
// Without the last three, which are off by default, it fetches and deletes jobs one at a time.
const preset = {
  worker: {
    connectionString: process.env.BENCH_DATABASE_URL,
    concurrentJobs: 24,
    maxPoolSize: 25,
    localQueue: { size: 500 },
    completeJobBatchDelay: 0,
    failJobBatchDelay: 0,
  },
};

async function prepare() {
  await runMigrations({ preset });
  const { dependencies } = JSON.parse(readFileSync(new URL("package.json", import.meta.url)));
  console.log(`Graphile Worker ${dependencies["graphile-worker"]}`);
}

async function load(count, firstDue, spacing) {
  const utils = await makeWorkerUtils({ preset });
  for (let first = 0; first < count; first += JOBS_PER_INSERT) {
    const jobs = Array.from({ length: Math.min(JOBS_PER_INSERT, count - first) }, (_, index) => {
      const id = first + index;
      const due = firstDue + id * spacing;
      return { identifier: "order", payload: { id, due }, runAt: new Date(due / 1000) };
    });
    await utils.addJobs(jobs);
  }
  await utils.release();
}

async function work() {
  let lines = "";
  setInterval(() => {
    appendFileSync(process.env.BENCH_SAMPLES, lines);
    lines = "";
  }, FLUSH_MILLIS);
  const order = ({ id, due }) => {
    lines += `${id} ${due} ${Math.round((performance.timeOrigin + performance.now()) * 1000)}\n`;
  };
  const runner = await run({ preset, taskList: { order }, parsedCronItems: [] });
  console.log("peer ready");
  await runner.promise;
}

const [command, ...words] = process.argv.slice(2);
if (command === "prepare") await prepare();
else if (command === "load") await load(...words.map(Number));
else if (command === "work" && words[0] === "no-op") await work();
else throw new Error(`there is no command ${process.argv.slice(2).join(" ")}`);
