// Times the contenders of wasm_speed.py in turns, and prints each one's best processor time and its first output.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { compileFunction } from "node:vm";

const ROUNDS = 30, ROUND_MS = 20, WARM_UP_MS = 1500;
const ARRAYS = { float32: Float32Array, int8: Int8Array };
const { peers, contenders } = JSON.parse(process.argv[2]);
const packagePath = (path) => join(peers, "node_modules", path);
const importFile = (path) => import(pathToFileURL(path));

const openers = {
  async tensorferry({ model }, input) {
    const net = await (await importFile(model)).default();
    return () => net.run(input)[0];
  },

  async onnxruntime({ model, dtype, shape }, input) {
    const ort = await importFile(packagePath("onnxruntime-web/dist/ort.node.min.mjs"));
    ort.env.wasm.numThreads = 1;
    const session = await ort.InferenceSession.create(readFileSync(model));
    const feeds = { [session.inputNames[0]]: new ort.Tensor(dtype, input, shape) };
    return async () => (await session.run(feeds))[session.outputNames[0]].data;
  },

  // It is made for browsers, so it is given a worker's way to load scripts. It picks relaxed SIMD if node has that on.
  async litert({ model, shape }, input) {
    globalThis.self = globalThis;
    globalThis.importScripts = (path) => {
      const script = compileFunction(`${readFileSync(path, "utf8")}; return ModuleFactory;`, ["require", "__dirname"]);
      self.ModuleFactory = script(createRequire(path), dirname(path));
    };
    const litert = await importFile(packagePath("@litertjs/core/dist/index.js"));
    await litert.loadLiteRt(packagePath("@litertjs/core/wasm/"));
    const compiled = await litert.loadAndCompile(new Uint8Array(readFileSync(model)), { accelerator: "wasm" });
    const tensor = new litert.Tensor(input, shape);
    return async () => {
      const [output] = await compiled.run([tensor]);
      const numbers = output.toTypedArray();
      output.delete();
      return numbers;
    };
  },
};

async function milliseconds(run, calls) {
  const start = process.cpuUsage();
  for (let call = 0; call < calls; call++) await run();
  const { user, system } = process.cpuUsage(start);
  return (user + system) / 1000 / calls;
}

const results = [];
for (const contender of contenders) {
  const input = new ARRAYS[contender.dtype](new Uint8Array(readFileSync(contender.input)).buffer);
  const run = await openers[contender.engine](contender, input);
  let calls = 0;
  for (const end = Date.now() + WARM_UP_MS; Date.now() < end; calls++) await run(); // Until V8 has optimized it.
  results.push({ run, calls: Math.ceil((calls * ROUND_MS) / WARM_UP_MS), ms: Infinity, output: [...(await run())] });
}
for (let round = 0; round < ROUNDS; round++) {
  for (const result of results) result.ms = Math.min(result.ms, await milliseconds(result.run, result.calls));
}
console.log(JSON.stringify(results));
