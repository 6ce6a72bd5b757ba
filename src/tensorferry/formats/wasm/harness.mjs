// Runs a model's script from the standard input to the standard output, as harness.c runs its C.
import { buffer } from "node:stream/consumers";

const [script, calls, isTracing] = process.argv.slice(2);
const net = await (await import(script)).default();
const { memory, arena, arena_bytes, log_from } = net.instance.exports;
const logStart = memory.buffer.byteLength;
const given = await buffer(process.stdin);
let position = 0;

function read({ type, length }) {
  const array = new type(length);
  position += given.copy(new Uint8Array(array.buffer), 0, position);
  return array;
}

const write = (bytes) => new Promise((resolve) => process.stdout.write(new Uint8Array(bytes), resolve));

new Uint8Array(memory.buffer, arena(), arena_bytes()).fill(0xff); // As floats these are NaNs, which show if used.
net.reset();
for (let left = Number(calls); left > 0; left--) {
  if (isTracing) log_from(logStart);
  const outputs = net.run(...net.inputs.map(read));
  if (isTracing) {
    await write(memory.buffer.slice(logStart, log_from(0) >>> 0));
    await write(Int32Array.of(-1, 0).buffer);
  }
  for (const output of outputs) await write(output.buffer);
}
