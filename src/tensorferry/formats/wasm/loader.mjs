async function bytesOf(source) {
  if (typeof source !== "string" && !(source instanceof URL)) return source;
  const url = new URL(source, import.meta.url);
  if (url.protocol === "file:") {
    const files = "node:fs/promises"; // In a variable, so that bundlers leave it alone.
    return (await import(/* webpackIgnore: true */ /* @vite-ignore */ files)).readFile(url);
  }
  const response = await fetch(url);
  if (!response.ok) throw new Error(`cannot fetch ${url}: status ${response.status}`);
  return response.arrayBuffer();
}

function requireFitting(array, { name, dtype, shape, length, type }, place) {
  const input = () => `input ${place} (${JSON.stringify(name)})`;
  const given = Object.prototype.toString.call(array).slice(8, -1);
  if (given.replace("Clamped", "") !== type.name) {
    throw new TypeError(`${input()} must be of type ${type.name}, not ${given}`);
  }
  if (array.length !== length) {
    throw new RangeError(`${input()} must have length ${length}, for the shape [${shape}], not ${array.length}`);
  }
  if (dtype === "bool" && array.some((x) => x > 1)) throw new RangeError(`${input()} must hold only 0 and 1`);
}

const described = (tensors) =>
  Object.freeze(tensors.map(({ offset, ...tensor }) => Object.freeze({ ...tensor, shape: [...tensor.shape] })));

export default async function load(source = defaultSource()) {
  const { instance } = await WebAssembly.instantiate(await bytesOf(source)).catch((error) => {
    if (!(error instanceof WebAssembly.CompileError)) throw error;
    throw new Error(`this is no WebAssembly, or the engine lacks ${NEEDS}: ${error.message}`, { cause: error });
  });
  const { memory, fingerprint, arena, reset, run } = instance.exports;
  if (fingerprint?.() !== FINGERPRINT) throw new Error("the .wasm and the .mjs come from different conversions");
  const start = arena();
  reset();
  return {
    inputs: described(INPUTS),
    outputs: described(OUTPUTS),
    instance,
    reset,
    run(...arrays) {
      if (arrays.length !== INPUTS.length) {
        const names = INPUTS.map(({ name }) => JSON.stringify(name)).join(", ");
        throw new TypeError(`run takes one array for each input (${names}), and was given ${arrays.length}`);
      }
      INPUTS.forEach((input, place) => {
        const array = arrays[place];
        requireFitting(array, input, place);
        const bytes = new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
        new Uint8Array(memory.buffer).set(bytes, start + input.offset);
      });
      run();
      return OUTPUTS.map(({ type, offset, length }) => {
        return new type(memory.buffer.slice(start + offset, start + offset + length * type.BYTES_PER_ELEMENT));
      });
    },
  };
}
